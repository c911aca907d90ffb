// The support routines of generated Metal code. One that has a portable namesake takes its place.

#define CKG_INLINE static inline __attribute__((always_inline))

// Apple's compiler would leave a fixed loop rolled, and the arrays that it subscripts on the stack.
#define CKG_FIXED _Pragma("clang loop unroll(full)")

#ifndef INT32_MIN
#define INT32_MIN (-2147483647 - 1)
#endif

#ifndef INT64_MAX
#define INT64_MAX 9223372036854775807L
#endif

#ifndef INT64_MIN
#define INT64_MIN (-9223372036854775807L - 1)
#endif

CKG_INLINE uint64_t ckg_magnitude(int64_t a) { return a < 0 ? 0 - (uint64_t)a : (uint64_t)a; }

// Rounds toward minus infinity, and gives 0 for a zero divisor. Metal defines no remainder of a negative number.
CKG_INLINE int64_t ckg_floor_divide(int64_t a, int64_t b) {
  if (b == 0) return 0;
  const uint64_t quotient = ckg_magnitude(a) / ckg_magnitude(b);
  return (int64_t)((a < 0) == (b < 0) ? quotient : 0 - quotient - (quotient * ckg_magnitude(b) != ckg_magnitude(a)));
}

// Has the sign of the divisor, and is 0 for a zero divisor.
CKG_INLINE int64_t ckg_modulo(int64_t a, int64_t b) {
  return b == 0 ? 0 : ckg_subtract(a, ckg_multiply(ckg_floor_divide(a, b), b));
}

// The launcher has refused the counts that overflow.
CKG_INLINE int64_t ckg_times(int64_t a, int64_t b) { return ckg_multiply(a, b); }

CKG_INLINE int64_t ckg_plus(int64_t start, int64_t bytes) { return start + ((bytes + 63) & -64); }

CKG_INLINE int ckg_multiply_overflows(int64_t a, int64_t b) {
  return a != 0 && ckg_magnitude(b) > ((uint64_t)INT64_MAX + ((a < 0) != (b < 0))) / ckg_magnitude(a);
}

// Truncates and saturates. NaN gives 0.
CKG_INLINE int64_t ckg_int(float x) {
  return x != x ? 0 : x >= 9223372036854775808.0f ? INT64_MAX : x < -9223372036854775808.0f ? INT64_MIN : (int64_t)x;
}

CKG_INLINE uint32_t ckg_f32_bits(float x) { return as_type<uint32_t>(x); }

CKG_INLINE float ckg_f32_from_bits(int64_t bits) { return as_type<float>((uint32_t)bits); }

CKG_INLINE float ckg_from_f16(uint16_t bits) { return (float)as_type<half>(bits); }

CKG_INLINE uint16_t ckg_to_f16(float x) { return as_type<uint16_t>((half)x); }

template <typename Pointer> CKG_INLINE int64_t ckg_load_pair(Pointer bytes) { return bytes[0] | bytes[1] << 8; }

// x times 2^n, for a whole n within -250..250.
CKG_INLINE float ckg_scale(float x, float n) { return ldexp(x, (int)n); }

// For a base that is not positive and finite, or an exponent that is not finite. The result follows C.
CKG_INLINE float ckg_pow_rarely(float x, float y) { return precise::pow(x, y); }

// A long sum is kept as a pair: its nearest float, and what that leaves over.
CKG_INLINE float2 ckg_widen(float x) {
  float2 pair = float2(0.0f);
  pair.x = x;
  return pair;
}

CKG_INLINE float ckg_narrow(float2 pair) { return pair.x; }

CKG_INLINE float2 ckg_add_wide(float2 a, float2 b) {
  const float sum = a.x + b.x, taken = sum - a.x;
  const float rest = a.x - (sum - taken) + (b.x - taken) + (a.y + b.y);
  if (!(fabs(rest) < INFINITY) || rest == 0) return ckg_widen(sum);
  float2 pair = ckg_widen(sum + rest);
  pair.y = rest - (pair.x - sum);
  return pair;
}

// Adjacent elements that one thread moves at once.
template <typename T, int N> struct ckg_group {
  T at[N];
};

// Gives `type` the vector of N elements of type T, as Metal names it. A packed one needs only its elements' alignment.
template <typename T, int N> struct ckg_packed {
  struct type {
    T at[N];
    thread T &operator[](int place) thread { return at[place]; }
  };
};
template <> struct ckg_packed<float, 2> { typedef packed_float2 type; };
template <> struct ckg_packed<float, 4> { typedef packed_float4 type; };
template <> struct ckg_packed<uint16_t, 2> { typedef packed_ushort2 type; };
template <> struct ckg_packed<uint16_t, 4> { typedef packed_ushort4 type; };
template <> struct ckg_packed<int32_t, 4> { typedef packed_int4 type; };
template <> struct ckg_packed<int8_t, 4> { typedef packed_char4 type; };
template <> struct ckg_packed<uint8_t, 4> { typedef packed_uchar4 type; };

// The first `count` elements, and zeros after them.
template <int N, typename T, typename Count>
CKG_INLINE ckg_group<T, N> ckg_load(const device T *from, Count count) {
  typedef typename ckg_packed<T, (N < 4 ? N : 4)>::type Vector;
  ckg_group<T, N> group = {};
  if (count >= N)
    CKG_FIXED for (int first = 0; first < N; first += 4) {
      Vector part = *(const device Vector *)(from + first);
      CKG_FIXED for (int at = 0; at < N && at < 4; at++) group.at[first + at] = part[at];
    }
  else
    CKG_FIXED for (int at = 0; at < N; at++)
      if (at < count) group.at[at] = from[at];
  return group;
}
template <int N, typename T, typename Count>
CKG_INLINE ckg_group<T, N> ckg_load(const threadgroup T *from, Count count) {
  typedef typename ckg_packed<T, (N < 4 ? N : 4)>::type Vector;
  ckg_group<T, N> group = {};
  if (count >= N)
    CKG_FIXED for (int first = 0; first < N; first += 4) {
      Vector part = *(const threadgroup Vector *)(from + first);
      CKG_FIXED for (int at = 0; at < N && at < 4; at++) group.at[first + at] = part[at];
    }
  else
    CKG_FIXED for (int at = 0; at < N; at++)
      if (at < count) group.at[at] = from[at];
  return group;
}

template <typename T, int N, typename Count>
CKG_INLINE void ckg_store(device T *to, Count count, ckg_group<T, N> group) {
  typedef typename ckg_packed<T, (N < 4 ? N : 4)>::type Vector;
  if (count >= N)
    CKG_FIXED for (int first = 0; first < N; first += 4) {
      Vector part;
      CKG_FIXED for (int at = 0; at < N && at < 4; at++) part[at] = group.at[first + at];
      *(device Vector *)(to + first) = part;
    }
  else
    CKG_FIXED for (int at = 0; at < N; at++)
      if (at < count) to[at] = group.at[at];
}
template <typename T, int N, typename Count>
CKG_INLINE void ckg_store(threadgroup T *to, Count count, ckg_group<T, N> group) {
  typedef typename ckg_packed<T, (N < 4 ? N : 4)>::type Vector;
  if (count >= N)
    CKG_FIXED for (int first = 0; first < N; first += 4) {
      Vector part;
      CKG_FIXED for (int at = 0; at < N && at < 4; at++) part[at] = group.at[first + at];
      *(threadgroup Vector *)(to + first) = part;
    }
  else
    CKG_FIXED for (int at = 0; at < N; at++)
      if (at < count) to[at] = group.at[at];
}

template <typename T, typename... Parts> CKG_INLINE auto ckg_join(Parts... parts) {
  return ckg_group<T, sizeof...(Parts)>{{(T)parts...}};
}

template <typename T> CKG_INLINE ckg_group<T, 8> ckg_join_halves(ckg_group<T, 4> a, ckg_group<T, 4> b) {
  return {{a.at[0], a.at[1], a.at[2], a.at[3], b.at[0], b.at[1], b.at[2], b.at[3]}};
}

// '>' takes the greater and '<' the lesser, and a NaN passes through both. Integers wrap.
template <char OP> CKG_INLINE float ckg_combine(float a, float b) {
  return OP == '+' ? a + b : OP == '*' ? a * b : (OP == '>' ? a > b : a < b) || a != a ? a : b;
}
template <char OP> CKG_INLINE int64_t ckg_combine(int64_t a, int64_t b) {
  return OP == '+' ? ckg_add(a, b) : OP == '*' ? ckg_multiply(a, b) : OP == '>' ? ckg_max(a, b) : ckg_min(a, b);
}

CKG_INLINE float ckg_exchange(float value, int gap) { return simd_shuffle_xor(value, (ushort)gap); }
CKG_INLINE int64_t ckg_exchange(int64_t value, int gap) {
  return as_type<int64_t>(simd_shuffle_xor(as_type<uint2>(value), (ushort)gap));
}

// Reduces over the THREADS threads that lie STRIDE apart, as far as they share a SIMD-group, and gives each the same
// bits. The order of `simd_sum` is not specified, and `simd_max` may drop a NaN.
template <char OP, int THREADS, int STRIDE, typename T> CKG_INLINE T ckg_across(T value, index_t member) {
  CKG_FIXED for (int gap = STRIDE; gap < THREADS * STRIDE && gap < 32; gap *= 2) {
    const T other = ckg_exchange(value, gap);
    const bool swaps = (OP == '>' || OP == '<') && (member & gap);
    value = ckg_combine<OP>(swaps ? other : value, swaps ? value : other);
  }
  return value;
}
// And over several SIMD-groups, for which the whole threadgroup must call it. `scratch` has a word for each thread.
template <char OP, int THREADS, int STRIDE, typename T>
CKG_INLINE T ckg_across(T value, index_t member, threadgroup int64_t *scratch) {
  const int span = THREADS * STRIDE, far = STRIDE > 32 ? STRIDE : 32, first = member - member % span / far * far;
  threadgroup T *const parts = (threadgroup T *)scratch;
  parts[member] = ckg_across<OP, THREADS, STRIDE, T>(value, member);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  value = parts[first];
  CKG_FIXED for (int at = far; at < span; at += far) value = ckg_combine<OP>(value, (T)parts[first + at]);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  return value;
}

// A SIMD-group adds the product of two 8 x 8 matrices. Each lane holds two adjacent elements of one row of each.
CKG_INLINE ckg_group<float, 2> ckg_mma(ckg_group<float, 2> a, ckg_group<float, 2> b, ckg_group<float, 2> sums = {}) {
  simdgroup_float8x8 left, right, before, after;
  CKG_FIXED for (int at = 0; at < 2; at++) {
    left.thread_elements()[at] = a.at[at];
    right.thread_elements()[at] = b.at[at];
    before.thread_elements()[at] = sums.at[at];
  }
  simdgroup_multiply_accumulate(after, left, right, before);
  return {{after.thread_elements()[0], after.thread_elements()[1]}};
}
