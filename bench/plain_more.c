/* The further kernels as plain loops, for `cc -O3 -march=native -ffast-math` to vectorise.
 * A size is a constant only where the spec has `specialize`. */
#include <math.h>
#include <stdint.h>

#define EACH(i, n) for (int64_t i = 0; i < (n); i++)
typedef const float *restrict In;
typedef float *restrict Out;

static float softplus(float x) { return fmaxf(x, 0) + log1pf(expf(-fabsf(x))); }

static float dot(In a, In b, int64_t count) {
  float sum = 0;
  EACH (i, count) sum += a[i] * b[i];
  return sum;
}

int plain_token_shift(In x, In last, In mix, Out y, int64_t B, int64_t T, int64_t C) {
  EACH (n, B)
    EACH (t, T) {
      int64_t at = (n * T + t) * C;
      const float *previous = t ? x + at - C : last + n * C;
      EACH (c, C) y[at + c] = x[at + c] + (previous[c] - x[at + c]) * mix[c];
    }
  return 0;
}

int plain_wkv6(In r, In w, In k, In v, In u, Out state, Out y, int64_t B, int64_t T, int64_t H) {
  enum { S = 64 };
  EACH (n, B)
    EACH (h, H)
      EACH (t, T) {
        int64_t at = ((n * T + t) * H + h) * S;
        float *s = state + (n * H + h) * S * S, sum[S] = {0};
        EACH (i, S)
          EACH (j, S) {
            float kv = k[at + i] * v[at + j];
            sum[j] += r[at + i] * (u[h * S + i] * kv + s[i * S + j]);
            s[i * S + j] = s[i * S + j] * w[at + i] + kv;
          }
        EACH (j, S) y[at + j] = sum[j];
      }
  return 0;
}

int plain_gated_delta_rule(In q, In k, In v, In gate, In beta, Out state, Out y, int64_t B, int64_t T, int64_t H) {
  enum { S = 128 };
  EACH (n, B)
    EACH (h, H)
      EACH (t, T) {
        int64_t head = (n * T + t) * H + h, at = head * S;
        float *s = state + (n * H + h) * S * S, decay = expf(gate[head]), delta[S] = {0}, sum[S] = {0};
        EACH (i, S)
          EACH (j, S) delta[j] += k[at + i] * s[i * S + j];
        EACH (j, S) delta[j] = beta[head] * (v[at + j] - decay * delta[j]);
        EACH (i, S)
          EACH (j, S) {
            s[i * S + j] = s[i * S + j] * decay + k[at + i] * delta[j];
            sum[j] += q[at + i] * s[i * S + j];
          }
        EACH (j, S) y[at + j] = sum[j] / sqrtf(S);
      }
  return 0;
}

int plain_mamba2_scan(In x, In dt, In a, In skip, In b, In c, Out state, Out y, int64_t B, int64_t T, int64_t H,
                      int64_t P) {
  enum { S = 128 };
  EACH (n, B)
    EACH (h, H)
      EACH (t, T) {
        int64_t token = n * T + t, at = (token * H + h) * P;
        float step = softplus(dt[token * H + h]), decay = expf(step * a[h]);
        EACH (p, P) {
          float *held = state + ((n * H + h) * P + p) * S, sum = 0;
          EACH (s, S) {
            held[s] = held[s] * decay + step * x[at + p] * b[token * S + s];
            sum += held[s] * c[token * S + s];
          }
          y[at + p] = sum + skip[h] * x[at + p];
        }
      }
  return 0;
}

int plain_causal_attention(In q, In k, In v, Out y, int64_t H, int64_t T, int64_t D) {
  float weight[T];
  EACH (h, H)
    EACH (i, T) {
      int64_t head = h * T * D, at = head + i * D;
      EACH (j, i + 1) weight[j] = dot(q + at, k + head + j * D, D) / sqrtf(D);
      float top = weight[0], total = 0;
      EACH (j, i + 1) top = fmaxf(top, weight[j]);
      EACH (j, i + 1) total += weight[j] = expf(weight[j] - top);
      EACH (d, D) y[at + d] = 0;
      EACH (j, i + 1)
        EACH (d, D) y[at + d] += weight[j] * v[head + j * D + d];
      EACH (d, D) y[at + d] /= total;
    }
  return 0;
}

int plain_rope_interleaved(In x, In cosine, In sine, Out y, int64_t T, int64_t H, int64_t P) {
  EACH (t, T)
    EACH (h, H)
      EACH (p, P) {
        int64_t at = 2 * ((t * H + h) * P + p);
        y[at] = x[at] * cosine[t * P + p] - x[at + 1] * sine[t * P + p];
        y[at + 1] = x[at + 1] * cosine[t * P + p] + x[at] * sine[t * P + p];
      }
  return 0;
}

int plain_linear(In x, In w, In bias, Out y, int64_t M, int64_t N, int64_t K) {
  EACH (n, N)
    EACH (m, M) y[m * N + n] = dot(x + m * K, w + n * K, K) + bias[n];
  return 0;
}

int plain_matvec(In w, In x, Out y, int64_t N, int64_t K) {
  EACH (n, N) y[n] = dot(w + n * K, x, K);
  return 0;
}

int plain_quantise_q8(In x, int8_t *restrict q, Out scale, int64_t NB) {
  EACH (b, NB) {
    float top = 0;
    EACH (i, 32) top = fmaxf(top, fabsf(x[32 * b + i]));
    scale[b] = top / 127;
    float inverse = top > 0 ? 127 / top : 0;
    EACH (i, 32) q[32 * b + i] = (int8_t)rintf(x[32 * b + i] * inverse);
  }
  return 0;
}

int plain_matvec_q8(const int8_t *restrict w, In w_scale, const int8_t *restrict x, In x_scale, Out y, int64_t N,
                    int64_t NB) {
  EACH (n, N) {
    float sum = 0;
    EACH (b, NB) {
      int32_t block = 0;
      EACH (i, 32) block += w[32 * (n * NB + b) + i] * x[32 * b + i];
      sum += w_scale[n * NB + b] * x_scale[b] * block;
    }
    y[n] = sum;
  }
  return 0;
}

int plain_add_rmsnorm(In x, In residual, In w, float eps, Out stream, Out y, int64_t N, int64_t D) {
  EACH (n, N) {
    float squares = 0;
    EACH (d, D) {
      float added = stream[n * D + d] = x[n * D + d] + residual[n * D + d];
      squares += added * added;
    }
    float scale = 1 / sqrtf(squares / D + eps);
    EACH (d, D) y[n * D + d] = stream[n * D + d] * scale * w[d];
  }
  return 0;
}

int plain_rmsnorm_backward(In d_y, In x, In w, float eps, Out d_x, Out d_w, int64_t N, int64_t D) {
  EACH (d, D) d_w[d] = 0;
  EACH (n, N) {
    float squares = 0, along = 0;
    EACH (d, D) {
      squares += x[n * D + d] * x[n * D + d];
      along += d_y[n * D + d] * w[d] * x[n * D + d];
    }
    float scale = 1 / sqrtf(squares / D + eps);
    along *= scale / D;
    EACH (d, D) {
      float unit = x[n * D + d] * scale;
      d_x[n * D + d] = (d_y[n * D + d] * w[d] - unit * along) * scale;
      d_w[d] += d_y[n * D + d] * unit;
    }
  }
  return 0;
}

int plain_cross_entropy(In logits, const int32_t *restrict target, Out loss, int64_t N, int64_t V) {
  EACH (n, N) {
    const float *row = logits + n * V;
    float top = row[0], total = 0;
    EACH (v, V) top = fmaxf(top, row[v]);
    EACH (v, V) total += expf(row[v] - top);
    loss[n] = target[n] >= 0 && target[n] < V ? top + logf(total) - row[target[n]] : 0;
  }
  return 0;
}

enum { LX = 8, LY = 12 };
typedef const double (*restrict Field)[LX][LX][LX];
typedef const double (*restrict Matrix)[LX];

/* The pragmas are those of plain.c's opgrad: without them, GCC puts the lanes along the short sum. */
int plain_helmholtz(double (*restrict w)[LX][LX][LX], Field u, Matrix dx, Matrix dy, Matrix dz, Field h1, Field h2,
                    Field mass, Field g11, Field g22, Field g33, Field g12, Field g13, Field g23, int64_t E) {
  double wr[LX][LX][LX], ws[LX][LX][LX], wt[LX][LX][LX], dx_transposed[LX][LX];
  EACH (l, LX)
    EACH (i, LX) dx_transposed[l][i] = dx[i][l];
  EACH (e, E) {
    EACH (k, LX)
      EACH (j, LX) {
#pragma omp simd
        EACH (i, LX) {
          double r = 0, s = 0, t = 0, h = h1[e][k][j][i];
#pragma GCC unroll 8
          EACH (l, LX) r += dx[l][i] * u[e][k][j][l], s += dy[l][j] * u[e][k][l][i], t += dz[l][k] * u[e][l][j][i];
          wr[k][j][i] = h * (g11[e][k][j][i] * r + g12[e][k][j][i] * s + g13[e][k][j][i] * t);
          ws[k][j][i] = h * (g12[e][k][j][i] * r + g22[e][k][j][i] * s + g23[e][k][j][i] * t);
          wt[k][j][i] = h * (g13[e][k][j][i] * r + g23[e][k][j][i] * s + g33[e][k][j][i] * t);
        }
      }
    EACH (k, LX)
      EACH (j, LX) {
#pragma omp simd
        EACH (i, LX) {
          double sum = h2[e][k][j][i] * mass[e][k][j][i] * u[e][k][j][i];
#pragma GCC unroll 8
          EACH (l, LX) sum += dx_transposed[l][i] * wr[k][j][l] + dy[j][l] * ws[k][l][i] + dz[k][l] * wt[l][j][i];
          w[e][k][j][i] = sum;
        }
      }
  }
  return 0;
}

/* Multiplies the middle axis of from[outer][LX][inner] by the basis. */
static inline void stretch(double *restrict to, const double *restrict from, const double *restrict basis, int outer,
                           int inner) {
  EACH (o, outer)
    EACH (j, LY)
      EACH (i, inner) {
        double sum = 0;
        EACH (l, LX) sum += basis[l * LY + j] * from[(o * LX + l) * inner + i];
        to[(o * LY + j) * inner + i] = sum;
      }
}

int plain_interpolate(double *restrict v, const double *restrict u, const double *restrict basis, int64_t E) {
  double along_r[LX * LX * LY], along_s[LX * LY * LY];
  EACH (e, E) {
    stretch(along_r, u + e * LX * LX * LX, basis, LX * LX, 1);
    stretch(along_s, along_r, basis, LX, LY);
    stretch(v + e * LY * LY * LY, along_s, basis, 1, LY * LY);
  }
  return 0;
}
