/* The yardstick for Arm: NEON kernels written by hand, with the generated code's signatures. Like hand.c they cut
 * corners that generated code may not: no checks, no tails, only the sizes in neon.py, and no care for infinities or
 * for subnormal results. */
#include <arm_neon.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

typedef float32x4_t vec;
#define all vdupq_n_f32
#define load vld1q_f32
#define store vst1q_f32
#define UNROLLED(i, n) _Pragma("GCC unroll 16") for (int i = 0; i < (n); i++)
#define INLINE static inline __attribute__((always_inline))

/* For x up to 88. The terms are paired, since Horner's rule would copy a register for each. */
INLINE vec exponential(vec x) {
  x = vmaxq_f32(x, all(-87));
  vec z = vfmaq_f32(all(0x1.8p23f), x, all(1.44269504f)), n = z - 0x1.8p23f;
  vec r = vfmsq_f32(vfmsq_f32(x, n, all(0.693145752f)), n, all(1.42860677e-6f)), square = r * r;
  vec high = vfmaq_f32(all(0.0418749672f), r, all(0.00832736202f));
  vec middle = vfmaq_f32(vfmaq_f32(all(0.499993783f), r, all(0.166670063f)), square, high);
  vec p = vfmaq_f32(r + 1, square, middle);
  return (vec)((uint32x4_t)p + ((uint32x4_t)z << 23));
}

int hand_silu(const float *x, float *y, int64_t N, int64_t D) {
  for (const float *end = x + N * D; x < end; x += 16, y += 16) {
    vec a[4];
    UNROLLED (u, 4) a[u] = load(x + 4 * u);
    UNROLLED (u, 4) a[u] /= 1 + exponential(vminq_f32(-a[u], all(88)));
    UNROLLED (u, 4) store(y + 4 * u, a[u]);
  }
  return 0;
}

int hand_rmsnorm(const float *x, const float *w, float eps, float *y, int64_t N, int64_t D) {
  for (int64_t n = 0; n < N; n++, x += D) {
    vec sums[4] = {0}, a[4];
    for (const float *at = x; at < x + D; at += 16)
      UNROLLED (u, 4) sums[u] = vfmaq_f32(sums[u], load(at + 4 * u), load(at + 4 * u));
    float scale = 1 / sqrtf(vaddvq_f32(sums[0] + sums[1] + sums[2] + sums[3]) / D + eps);
    for (const float *at = x, *weight = w; at < x + D; at += 16, weight += 16, y += 16) {
      UNROLLED (u, 4) a[u] = load(at + 4 * u) * scale * load(weight + 4 * u);
      UNROLLED (u, 4) store(y + 4 * u, a[u]);
    }
  }
  return 0;
}

int hand_softmax(const float *x, float *y, int64_t N, int64_t D) {
  for (int64_t n = 0; n < N; n++, x += D, y += D) {
    vec tops[4], sums[4] = {0}, a[4];
    UNROLLED (u, 4) tops[u] = all(-INFINITY);
    for (const float *at = x; at < x + D; at += 16)
      UNROLLED (u, 4) tops[u] = vmaxq_f32(tops[u], load(at + 4 * u));
    float top = vmaxvq_f32(vmaxq_f32(vmaxq_f32(tops[0], tops[1]), vmaxq_f32(tops[2], tops[3])));
    for (int64_t d = 0; d < D; d += 16) {
      UNROLLED (u, 4) sums[u] += a[u] = exponential(load(x + d + 4 * u) - top);
      UNROLLED (u, 4) store(y + d + 4 * u, a[u]);
    }
    float scale = 1 / vaddvq_f32(sums[0] + sums[1] + sums[2] + sums[3]);
    for (float *at = y; at < y + D; at += 16) {
      UNROLLED (u, 4) a[u] = load(at + 4 * u) * scale;
      UNROLLED (u, 4) store(at + 4 * u, a[u]);
    }
  }
  return 0;
}

#define EACH_LANE(statement)                                                                                           \
  {                                                                                                                    \
    enum { lane = 0 };                                                                                                 \
    statement                                                                                                          \
  }                                                                                                                    \
  {                                                                                                                    \
    enum { lane = 1 };                                                                                                 \
    statement                                                                                                          \
  }                                                                                                                    \
  {                                                                                                                    \
    enum { lane = 2 };                                                                                                 \
    statement                                                                                                          \
  }                                                                                                                    \
  {                                                                                                                    \
    enum { lane = 3 };                                                                                                 \
    statement                                                                                                          \
  }

/* Sixteen rows of a head's state at a time, turned so that the lanes run across them. */
int hand_wkv7(const float *r, const float *w, const float *k, const float *v, const float *a, const float *b,
              const float *state_in, float *y, float *state_out, int64_t B, int64_t T, int64_t H, int64_t S) {
  for (int64_t head = 0; head < B * H; head++)
    for (int i = 0; i < 64; i += 16) {
      vec s[64][4];
      const int64_t rows = (head * S + i) * S;
      for (int j = 0; j < 64; j += 4)
        UNROLLED (u, 4) {
          float32x4x4_t square;
          UNROLLED (row, 4) square.val[row] = load(state_in + rows + (4 * u + row) * 64 + j);
          float turned[16];
          vst4q_f32(turned, square);
          UNROLLED (column, 4) s[j + column][u] = load(turned + 4 * column);
        }
      for (int64_t t = 0; t < T; t++) {
        const int64_t at = ((head / H * T + t) * H + head % H) * S;
        vec sa[4] = {0}, out[4] = {0}, values[4];
        for (int j = 0; j < 64; j += 4) {
          vec a4 = load(a + at + j);
          EACH_LANE(UNROLLED (u, 4) sa[u] = vfmaq_laneq_f32(sa[u], s[j + lane][u], a4, lane);)
        }
        UNROLLED (u, 4) values[u] = load(v + at + i + 4 * u);
        for (int j = 0; j < 64; j += 4) {
          vec w4 = load(w + at + j), k4 = load(k + at + j), b4 = load(b + at + j), r4 = load(r + at + j);
          EACH_LANE(UNROLLED (u, 4) {
            vec next = vfmaq_laneq_f32(vmulq_laneq_f32(s[j + lane][u], w4, lane), values[u], k4, lane);
            s[j + lane][u] = next = vfmaq_laneq_f32(next, sa[u], b4, lane);
            out[u] = vfmaq_laneq_f32(out[u], next, r4, lane);
          })
        }
        UNROLLED (u, 4) store(y + at + i + 4 * u, out[u]);
      }
      for (int j = 0; j < 64; j += 4)
        UNROLLED (u, 4) {
          float turned[16];
          UNROLLED (column, 4) store(turned + 4 * column, s[j + column][u]);
          float32x4x4_t square = vld4q_f32(turned);
          UNROLLED (row, 4) store(state_out + rows + (4 * u + row) * 64 + j, square.val[row]);
        }
    }
  return 0;
}

/* The usual tile of 8 x 12, from packed panels. M is a multiple of 8, N of 12, and K of 4. */
int hand_matmul(const float *a, const float *b, float *c, int64_t M, int64_t N, int64_t K) {
  float *left = malloc((M + 12) * K * sizeof *left), *right = left + M * K;
  for (int64_t m = 0; m < M; m += 8)
    for (int64_t k = 0; k < K; k += 4) {
      float32x4x4_t low, high;
      UNROLLED (row, 4) low.val[row] = load(a + (m + row) * K + k), high.val[row] = load(a + (m + 4 + row) * K + k);
      vst4q_f32(left + m * K + 8 * k, low), vst4q_f32(left + m * K + 8 * k + 16, high);
    }
  for (int64_t n = 0; n < N; n += 12) {
    for (int64_t k = 0; k < K; k++)
      UNROLLED (u, 3) store(right + 12 * k + 4 * u, load(b + k * N + n + 4 * u));
    for (int64_t m = 0; m < M; m += 8) {
      vec sums[8][3] = {0};
      for (const float *p = left + m * K, *q = right; q < right + 12 * K; p += 32, q += 48)
        UNROLLED (k, 4) {
          vec rows[2] = {load(p + 4 * k), load(p + 16 + 4 * k)};
          UNROLLED (u, 3) {
            vec column = load(q + 12 * k + 4 * u);
            EACH_LANE(UNROLLED (h, 2) sums[4 * h + lane][u] =
                          vfmaq_laneq_f32(sums[4 * h + lane][u], column, rows[h], lane);)
          }
        }
      UNROLLED (row, 8)
        UNROLLED (u, 3) store(c + (m + row) * N + n + 4 * u, sums[row][u]);
    }
  }
  free(left);
  return 0;
}
