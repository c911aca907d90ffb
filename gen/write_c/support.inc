// The portable support routines of generated code. Each paragraph defines one name, and is written out if that is used.

#ifdef __GNUC__
#define CKG_INLINE static inline __attribute__((always_inline, unused))
#else
#define CKG_INLINE static inline
#endif

// A long function is cut into parts, which compile faster. Statements that are alike share a part, which has the names
// and comments of the first.
#ifdef __GNUC__
#define CKG_PART static __attribute__((noinline))
#else
#define CKG_PART static
#endif

// GCC would try to make a memset or a memcpy of each store, which takes it seconds where there are many.
#if defined(__GNUC__) && !defined(__clang__)
#define CKG_WHOLE_LOOP __asm__ volatile("" ::: "memory")
#else
#define CKG_WHOLE_LOOP (void)0
#endif

CKG_INLINE int64_t ckg_min(int64_t a, int64_t b) { return a < b ? a : b; }

CKG_INLINE int64_t ckg_max(int64_t a, int64_t b) { return a > b ? a : b; }

CKG_INLINE float ckg_min_f32(float a, float b) { return a != a ? a : a < b ? a : b; }

CKG_INLINE float ckg_max_f32(float a, float b) { return a != a ? a : a > b ? a : b; }

CKG_INLINE double ckg_min_f64(double a, double b) { return a != a ? a : a < b ? a : b; }

CKG_INLINE double ckg_max_f64(double a, double b) { return a != a ? a : a > b ? a : b; }

CKG_INLINE int64_t ckg_add(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + (uint64_t)b); }

CKG_INLINE int64_t ckg_subtract(int64_t a, int64_t b) { return (int64_t)((uint64_t)a - (uint64_t)b); }

CKG_INLINE int64_t ckg_multiply(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }

CKG_INLINE int64_t ckg_negate(int64_t a) { return (int64_t)(0 - (uint64_t)a); }

CKG_INLINE int64_t ckg_shift_left(int64_t a, int64_t count) { return (int64_t)((uint64_t)a << (count & 63)); }

CKG_INLINE int64_t ckg_abs(int64_t a) { return a < 0 ? ckg_negate(a) : a; }

// Rounds toward minus infinity, and gives 0 for a zero divisor.
CKG_INLINE int64_t ckg_floor_divide(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return ckg_multiply(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

// Has the sign of the divisor, and is 0 for a zero divisor.
CKG_INLINE int64_t ckg_modulo(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
}

CKG_INLINE int ckg_add_overflows(int64_t a, int64_t b) { return b > 0 ? a > INT64_MAX - b : a < INT64_MIN - b; }

CKG_INLINE int ckg_subtract_overflows(int64_t a, int64_t b) { return b < 0 ? a > INT64_MAX + b : a < INT64_MIN + b; }

CKG_INLINE int ckg_multiply_overflows(int64_t a, int64_t b) {
#ifdef __GNUC__
  int64_t product;
  return __builtin_mul_overflow(a, b, &product);
#else
  return a == -1 ? b == INT64_MIN : a != 0 && ckg_multiply(a, b) / a != b;
#endif
}

// A product of counts. -1 stands for one that overflows.
CKG_INLINE int64_t ckg_times(int64_t a, int64_t b) {
  return a == 0 || b == 0 ? 0 : a < 0 || b < 0 || ckg_multiply_overflows(a, b) ? -1 : a * b;
}

// `start` plus `bytes` rounded up to whole cache lines. -1 stands for a count that overflows.
CKG_INLINE int64_t ckg_plus(int64_t start, int64_t bytes) {
  return start < 0 || bytes < 0 || bytes > INT64_MAX - 64 - start ? -1 : start + (bytes + 63) / 64 * 64;
}

// The first of the tasks that fall to a share.
CKG_INLINE int64_t ckg_share_start(int64_t tasks, int64_t share, int64_t shares) {
  return shares == 1 ? tasks * share : tasks / shares * share + ckg_min(share, tasks % shares);
}

// Truncates and saturates. NaN gives 0.
CKG_INLINE int64_t ckg_int(double x) {
  return x != x ? 0 : x >= 0x1p63 ? INT64_MAX : x < -0x1p63 ? INT64_MIN : (int64_t)x;
}

CKG_INLINE uint32_t ckg_f32_bits(float x) {
  const union { float real; uint32_t bits; } both = {x};
  return both.bits;
}

CKG_INLINE float ckg_f32_from_bits(int64_t bits) {
  const union { uint32_t bits; float real; } both = {(uint32_t)bits};
  return both.real;
}

CKG_INLINE int64_t ckg_f64_bits(double x) {
  const union { double real; int64_t bits; } both = {x};
  return both.bits;
}

CKG_INLINE double ckg_f64_from_bits(int64_t bits) {
  const union { int64_t bits; double real; } both = {bits};
  return both.real;
}

// Rounds to odd, so that rounding the result again, to 16 bits, is as good as rounding once.
CKG_INLINE float ckg_narrow(double x) {
  const float nearest = (float)x;
  if (nearest == x || x != x) return nearest;
  return ckg_f32_from_bits((ckg_f32_bits(nearest) - (fabs(nearest) > fabs(x))) | 1);
}

CKG_INLINE int64_t ckg_steps(int64_t count, int64_t step) { return count / step + (count % step != 0); }

// C compilers make one load of this.
CKG_INLINE int64_t ckg_load_pair(const uint8_t *bytes) { return (uint16_t)(bytes[0] | bytes[1] << 8); }

CKG_INLINE int64_t ckg_load_word(const void *bytes) {
  uint32_t word;
  __builtin_memcpy(&word, bytes, sizeof word);
  return word;
}

CKG_INLINE float ckg_from_bf16(uint16_t bits) { return ckg_f32_from_bits((uint32_t)bits << 16); }

CKG_INLINE uint16_t ckg_to_bf16(float x) {
  const uint32_t bits = ckg_f32_bits(x);
  return (uint16_t)((x != x ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

CKG_INLINE float ckg_from_f16(uint16_t half) {
  const uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7FFFu;
  if (magnitude < 0x400) return ckg_f32_from_bits(sign | ckg_f32_bits((float)magnitude * 0x1p-24f));
  if (magnitude < 0x7C00) return ckg_f32_from_bits(sign | ((magnitude << 13) + 0x38000000));
  return ckg_f32_from_bits(sign | magnitude << 13 | (magnitude > 0x7C00 ? 0x7FC00000 : 0x7F800000));
}

CKG_INLINE uint16_t ckg_to_f16(float x) {
  const uint32_t sign = ckg_f32_bits(x) >> 16 & 0x8000, magnitude = ckg_f32_bits(x) & 0x7FFFFFFF;
  if (magnitude > 0x7F800000) return (uint16_t)(sign | 0x7E00 | (magnitude >> 13 & 0x3FF));
  if (magnitude >= 0x47800000) return (uint16_t)(sign | 0x7C00);
  // Beside 0.5, the last place of a float is that of a subnormal f16.
  if (magnitude < 0x38800000) return (uint16_t)(sign | (ckg_f32_bits(fabsf(x) + 0.5f) & 0x7FF));
  return (uint16_t)(sign | (magnitude - 0x38000000 + 0xFFF + (magnitude >> 13 & 1)) >> 13);
}

// Clang's -ffp-contract=fast overrides every pragma and defines no macro, so only a trial shows it.
CKG_INLINE int ckg_is_contracted(void) {
#if defined(__clang__) && __FLT_EVAL_METHOD__ <= 0
  static const volatile float x = 1 + 0x1p-23f;
  return x * x - (1 + 0x1p-22f) != 0;
#else
  return 0;
#endif
}

// How a kernel runs at some sizes, in some number of shares.
typedef struct {
  int phases;        // or a negative error
  void (*run)(void); // to be cast to the kernel's own type; null if all outputs are empty
  int64_t bytes;     // of workspace, or -1 if that overflows
} ckg_plan;

// With room to align it.
CKG_INLINE int64_t ckg_workspace_bytes(ckg_plan plan) {
  if (plan.phases < 0) return plan.phases;
  return plan.bytes < 0 || plan.bytes > INT64_MAX - 63 ? CK_BAD_SIZE : plan.bytes ? plan.bytes + 63 : 0;
}

CKG_INLINE uint8_t *ckg_align(void *workspace) {
  return workspace ? (uint8_t *)workspace + (0 - (uintptr_t)workspace) % 64 : NULL;
}

// The bytes that a share's workspace takes, or a negative error.
CKG_INLINE int64_t ckg_check_share(ckg_plan plan, int64_t bytes, int phase, int share, int shares) {
  const int64_t needed = ckg_workspace_bytes(plan);
  if (needed < 0) return needed;
  if (phase < 0 || phase >= plan.phases || share < 0 || share >= shares) return CK_BAD_SIZE;
  return bytes < needed ? CK_NO_MEMORY : needed;
}

#define CKG_HOST CKG_INLINE

CKG_HOST int ckg_apart(const void *a, int64_t a_bytes, const void *b, int64_t b_bytes) {
  const uintptr_t distance = (uintptr_t)b - (uintptr_t)a;
  return a_bytes == 0 || b_bytes == 0 || (distance >= (uint64_t)a_bytes && 0 - distance >= (uint64_t)b_bytes);
}

CKG_HOST int ckg_is_listed(const int *list, int number) {
  while (*list >= 0 && *list != number) list++;
  return *list >= 0;
}

// A tensor of a call. An output lists the inputs whose pointer it may have, then -1; an input has no list.
typedef struct {
  const void *data;
  int64_t bytes;
  const int *may_be;
} ckg_tensor;

#define CKG_UNROLL _Pragma("GCC unroll 4")

CKG_HOST int ckg_check_tensors(const ckg_tensor *tensors, int count) {
  CKG_UNROLL
  for (int at = 0; at < count; at++)
    if (!tensors[at].data && tensors[at].bytes) return CK_NULL;
  CKG_UNROLL
  for (int at = 0; at < count; at++) {
    const ckg_tensor *a = &tensors[at];
    if (!a->may_be) continue;
  CKG_UNROLL
    for (int other = 0; other < count; other++) {
      const ckg_tensor *b = &tensors[other];
      if (other == at || ckg_apart(a->data, a->bytes, b->data, b->bytes)) continue;
      if (a->data != b->data || !ckg_is_listed(a->may_be, other)) return CK_OVERLAP;
    }
  }
  return 0;
}

// It stops at the first difference, since what was never packed may be shorter than a head.
CKG_INLINE int ckg_is_packed(const void *packed, const int64_t *head) {
  const unsigned char *bytes = (const unsigned char *)packed, *wanted = (const unsigned char *)head;
  for (int at = 0; at < 128; at++)
    if (bytes[at] != wanted[at]) return 0;
  return 1;
}

CKG_INLINE int ckg_pack_head(void *packed, int64_t packed_bytes, const int64_t *head, const void *elements, int64_t bytes) {
  if (!packed || (!elements && bytes)) return CK_NULL;
  if (!ckg_apart(packed, packed_bytes, elements, bytes)) return CK_OVERLAP;
  __builtin_memcpy(packed, head, 128);
  return 0;
}

// A tensor of a call, as rows of adjacent bytes. A contiguous one is a single row.
typedef struct {
  const void *data;
  int64_t row_bytes;
  const int *may_be; // an output lists the inputs whose pointer it may have, then -1; an input has no list
  int element_bytes, rank; // the rank leaves out the last dimension
  int64_t counts[7], strides[7];
} ckg_view;

// The bytes from the first to the last of a view, leaving out the dimensions whose stride is a multiple of `pitch`,
// unless that is 0. -1 stands for too many.
CKG_HOST int64_t ckg_reach(const ckg_view *view, int64_t pitch) {
  int64_t reach = view->row_bytes;
  for (int at = 0; at < view->rank; at++)
    if (view->counts[at] == 0 || view->row_bytes == 0) return 0;
  for (int at = 0; at < view->rank; at++) {
    const int64_t more = ckg_times(ckg_times(view->counts[at] - 1, view->strides[at]), view->element_bytes);
    if (more < 0 || more > INT64_MAX - reach) return -1;
    if (!pitch || (more && view->strides[at] * view->element_bytes % pitch)) reach += more;
  }
  return reach;
}

// Whether some stride is shorter than the reach of the dimensions with lesser ones.
CKG_HOST int ckg_overlaps_itself(const ckg_view *view) {
  for (int at = 0; at < view->rank && ckg_reach(view, 0); at++) {
    int64_t reach = view->row_bytes;
    for (int other = 0; other < view->rank; other++)
      if (other != at && view->strides[other] <= view->strides[at])
        reach += (view->counts[other] - 1) * view->strides[other] * view->element_bytes;
    if (view->counts[at] > 1 && view->strides[at] * view->element_bytes < reach) return 1;
  }
  return 0;
}

// Whether two views keep to different columns of a matrix whose pitch is one of the strides of `a`.
CKG_HOST int ckg_in_other_columns(const ckg_view *a, const ckg_view *b) {
  for (int at = 0; at < a->rank; at++) {
    if (a->counts[at] < 2 || a->strides[at] == 0) continue;
    const int64_t pitch = a->strides[at] * a->element_bytes;
    const int64_t column = ckg_modulo((int64_t)((uintptr_t)b->data - (uintptr_t)a->data), pitch);
    if (ckg_reach(a, pitch) <= column && ckg_reach(b, pitch) <= pitch - column) return 1;
  }
  return 0;
}

CKG_HOST int ckg_same_view(const ckg_view *a, const ckg_view *b) {
  for (int at = 0; at < a->rank; at++)
    if (a->counts[at] > 1 && a->strides[at] != b->strides[at]) return 0;
  return a->data == b->data;
}

static int ckg_check_views(const ckg_view *views, int count) {
  for (const ckg_view *a = views; a < views + count; a++) {
    for (int at = 0; at < a->rank; at++)
      if (a->strides[at] < 0) return CK_BAD_STRIDE;
    if (ckg_reach(a, 0) < 0) return CK_BAD_STRIDE;
  }
  for (const ckg_view *a = views; a < views + count; a++)
    if (!a->data && ckg_reach(a, 0)) return CK_NULL;
  for (const ckg_view *a = views; a < views + count; a++)
    for (const ckg_view *b = views; a->may_be && b < views + count; b++) {
      if (a == b ? !ckg_overlaps_itself(a) : ckg_apart(a->data, ckg_reach(a, 0), b->data, ckg_reach(b, 0))) continue;
      if (a != b && (ckg_in_other_columns(a, b) || ckg_in_other_columns(b, a))) continue;
      if (!ckg_is_listed(a->may_be, (int)(b - views)) || !ckg_same_view(a, b)) return CK_OVERLAP;
    }
  return 0;
}

CKG_HOST void *ckg_allocate(int64_t bytes) {
  return bytes && (int64_t)(size_t)bytes == bytes ? malloc((size_t)bytes) : NULL;
}
