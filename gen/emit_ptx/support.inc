// The support routines of generated CUDA code. One that has a portable namesake takes its place.

#define CKG_INLINE static __host__ __device__ __forceinline__

#define CKG_HOST static inline

#define CKG_UNROLL

#define CKG_DEVICE static __device__ __forceinline__

// The launchers in this file know a kernel by its address, and a program that uses NVRTC by its name. With no least
// number of blocks, the assembler would spill registers to fit more of them.
#ifdef __CUDACC_RTC__
#define CKG_KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads, 1)
#else
#define CKG_KERNEL(threads) static __global__ void __launch_bounds__(threads, 1)
#endif

CKG_INLINE int ckg_multiply_overflows(int64_t a, int64_t b) {
#ifdef __CUDA_ARCH__
  return __mul64hi(a, b) != ckg_multiply(a, b) >> 63;
#else
  return a == -1 ? b == INT64_MIN : a != 0 && ckg_multiply(a, b) / a != b;
#endif
}

CKG_DEVICE float ckg_from_f16(uint16_t half) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(half));
  return x;
}

CKG_DEVICE uint16_t ckg_to_f16(float x) {
  uint16_t half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
  return half;
}

// CUDA's may round the largest number up to infinity, even where the other side is too short to count.
CKG_DEVICE double ckg_hypot(double x, double y) {
  const double longer = fmax(fabs(x), fabs(y));
  return fmin(fabs(x), fabs(y)) < longer / (1 << 27) ? longer : hypot(x, y);
}

// Adjacent elements that one thread moves at once.
template <typename T, int N> struct ckg_group {
  alignas(sizeof(T) * N) T at[N];
};

CKG_DEVICE bool ckg_is_aligned(const void *address) { return (uintptr_t)address % 16 == 0; }

// The first `count` elements, and zeros after them. An aligned group is live as a whole or not at all.
template <int N, typename T> CKG_DEVICE ckg_group<T, N> ckg_load(const T *from, int64_t count, bool aligned) {
  ckg_group<T, N> group = {};
  if (aligned && count > 0) group = *(const ckg_group<T, N> *)from;
#pragma unroll
  for (int at = 0; at < N; at++)
    if (!aligned && at < count) group.at[at] = from[at];
  return group;
}

// The compiler would often split a plain store to global memory.
template <typename T, int N> CKG_DEVICE void ckg_store_whole(T *to, ckg_group<T, N> group) {
  uint32_t words[4] = {};
  memcpy(words, &group, sizeof group);
  if (sizeof group == 16)
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
                 : : "l"(__cvta_generic_to_global(to)), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  else if (sizeof group == 8)
    asm volatile("st.global.v2.b32 [%0], {%1, %2};"
                 : : "l"(__cvta_generic_to_global(to)), "r"(words[0]), "r"(words[1]) : "memory");
  else if (sizeof group == 4)
    *(uint32_t *)to = words[0];
  else
    *(uint16_t *)to = (uint16_t)words[0];
}

template <typename T, int N> CKG_DEVICE void ckg_store(T *to, int64_t count, bool aligned, ckg_group<T, N> group) {
  if (aligned && count > 0) ckg_store_whole(to, group);
#pragma unroll
  for (int at = 0; at < N; at++)
    if (!aligned && at < count) to[at] = group.at[at];
}

template <typename T, int N> CKG_DEVICE void ckg_share(T *to, int64_t count, bool aligned, ckg_group<T, N> group) {
  if (!aligned)
    ckg_store(to, count, false, group);
  else if (count > 0)
    *(ckg_group<T, N> *)to = group;
}

template <typename T, typename... Parts> CKG_DEVICE auto ckg_join(Parts... parts) {
  return ckg_group<T, sizeof...(Parts)>{{(T)parts...}};
}

template <typename T> CKG_DEVICE ckg_group<T, 8> ckg_join_halves(ckg_group<T, 4> a, ckg_group<T, 4> b) {
  return {{a.at[0], a.at[1], a.at[2], a.at[3], b.at[0], b.at[1], b.at[2], b.at[3]}};
}

// '>' takes the greater and '<' the lesser, and a NaN passes through both. Integers wrap.
template <char OP, typename T> CKG_DEVICE T ckg_combine(T a, T b) {
  if (OP == '>' || OP == '<') return (OP == '>' ? a > b : a < b) || a != a ? a : b;
  if ((T)0.5 == 0) return (T)(OP == '+' ? (uint64_t)a + (uint64_t)b : (uint64_t)a * (uint64_t)b);
  return OP == '+' ? a + b : a * b;
}

// Reduces over the THREADS threads that lie STRIDE apart, and gives each of them the same bits. The whole block must
// call it. `scratch` has a word for each thread, and is needed if they span several warps.
template <char OP, int THREADS, int STRIDE, typename T>
CKG_DEVICE T ckg_across(T value, int thread, int64_t *scratch = 0) {
  const int span = THREADS * STRIDE, far = STRIDE > 32 ? STRIDE : 32;
#pragma unroll
  for (int gap = STRIDE; gap < span && gap < 32; gap *= 2) {
    const T other = __shfl_xor_sync(0xFFFFFFFF, value, gap);
    const bool swaps = (OP == '>' || OP == '<') && thread & gap;
    value = ckg_combine<OP>(swaps ? other : value, swaps ? value : other);
  }
  if (span <= 32) return value;
  T *const parts = (T *)scratch;
  parts[thread] = value;
  __syncthreads();
  const int first = thread - thread % span / far * far;
  value = parts[first];
#pragma unroll
  for (int at = far; at < span; at += far) value = ckg_combine<OP>(value, parts[first + at]);
  __syncthreads();
  return value;
}

// A warp adds the product of an 8 x 4 matrix and a 4 x 8 one. Lane L gives row L / 4 of the first and column L / 4 of
// the second, both at term L % 4. It holds row L / 4 of the sums, at column 2 * (L % 4) and the next.
CKG_DEVICE ckg_group<double, 2> ckg_mma(double a, double b, ckg_group<double, 2> sums = {}) {
#if __CUDA_ARCH__ >= 800
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+d"(sums.at[0]), "+d"(sums.at[1]) : "d"(a), "d"(b));
#else
  const int lane = (int)threadIdx.x % 32;
  for (int term = 0; term < 4; term++) {
    const double left = __shfl_sync(0xFFFFFFFF, a, lane / 4 * 4 + term);
    for (int at = 0; at < 2; at++)
      sums.at[at] = fma(left, __shfl_sync(0xFFFFFFFF, b, (lane % 4 * 2 + at) * 4 + term), sums.at[at]);
  }
#endif
  return sums;
}

#define CKG_SHARED(pointer) ((uint32_t)__cvta_generic_to_shared(pointer))

// Makes a signal for each bulk copy of one task. Before sm_90, or unless all is aligned, the threads copy instead.
CKG_DEVICE void ckg_bulk_open(int64_t *signals, int count, bool aligned) {
#if __CUDA_ARCH__ >= 900
  if (!aligned) return;
  if (threadIdx.x == 0) {
    for (int at = 0; at < count; at++)
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" : : "r"(CKG_SHARED(signals + at)) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
  }
  __syncthreads();
#endif
}

template <typename T> CKG_DEVICE void ckg_bulk_copy(T *to, const T *from, int count, int64_t *signal, bool aligned) {
#if __CUDA_ARCH__ >= 900
  if (aligned) {
    if (threadIdx.x != 0) return;
    const uint32_t bytes = (uint32_t)(count * sizeof(T));
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" : : "r"(CKG_SHARED(signal)), "r"(bytes)
                 : "memory");
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 : : "r"(CKG_SHARED(to)), "l"(from), "r"(bytes), "r"(CKG_SHARED(signal)) : "memory");
    return;
  }
#endif
  for (int at = (int)threadIdx.x; at < count; at += (int)blockDim.x) to[at] = from[at];
}

CKG_DEVICE void ckg_bulk_wait(int64_t *signal, bool aligned) {
#if __CUDA_ARCH__ >= 900
  for (uint32_t done = !aligned; !done;)
    asm volatile("{ .reg .pred done; mbarrier.try_wait.parity.shared::cta.b64 done, [%1], 0; selp.u32 %0, 1, 0, done; }"
                 : "=r"(done) : "r"(CKG_SHARED(signal)) : "memory");
  if (aligned) return;
#endif
  __syncthreads();
}

// Ends a task, so that the next may fill the same memory.
CKG_DEVICE void ckg_bulk_close(int64_t *signals, int count, bool aligned) {
#if __CUDA_ARCH__ >= 900
  if (aligned) asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
#endif
  __syncthreads();
#if __CUDA_ARCH__ >= 900
  for (int at = 0; aligned && threadIdx.x == 0 && at < count; at++)
    asm volatile("mbarrier.inval.shared::cta.b64 [%0];" : : "r"(CKG_SHARED(signals + at)) : "memory");
#endif
}

typedef struct {
  const void *kernel;
  int64_t blocks;
  int threads;
} ckg_launch;

// `*workspace` is the last of the arguments. It is taken and given back in the stream's order, so nothing waits.
static int ckg_run(const ckg_launch *launches, int count, void **arguments, uint8_t **workspace, int64_t bytes,
    void *stream) {
  if (bytes < 0) return CK_BAD_SIZE;
  cudaError_t error = bytes ? cudaMallocAsync((void **)workspace, (size_t)bytes, (cudaStream_t)stream) : cudaSuccess;
  if (error != cudaSuccess) return error == cudaErrorMemoryAllocation ? CK_NO_MEMORY : CK_DEVICE;
  for (const ckg_launch *launch = launches; launch < launches + count && error == cudaSuccess; launch++)
    if (launch->blocks)
      error = cudaLaunchKernel(launch->kernel, dim3((unsigned)launch->blocks), dim3((unsigned)launch->threads),
          arguments, 0, (cudaStream_t)stream);
  if (bytes && cudaFreeAsync(*workspace, (cudaStream_t)stream) != cudaSuccess) return CK_DEVICE;
  return error == cudaSuccess ? 0 : CK_DEVICE;
}
