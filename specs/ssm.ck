# State-space layers, and other computations that run along a sequence of T steps.

# Mamba's short convolution, then SiLU: each of C channels mixes its last K inputs. `past` holds the K - 1 inputs
# before the first token. `read ?? other` gives `other` where the read is out of range, so the first tokens fall back
# on `past`.
kernel causal_conv[T, C, K](in x: f32[T, C], in past: f32[K - 1, C], in w: f32[K, C], out y: f32[T, C]) {
  specialize K = 4
  y[t, c] = silu(sum(k: w[k, c] * (x[t + k - (K - 1), c] ?? past[t + k, c] ?? 0)))
}

# Mamba's recurrence, for B sequences. Each of C channels has S states, which decay at the rates `a`, take in `x`
# through `b` and are read through `c`; `dt` lets each token choose its step size. An `inout` is updated in place, so
# `state` is ready for the next call. wkv7.ck explains `carry` and `scan`.
kernel selective_scan[B, T, C, S](
  in    x, dt: f32[B, T, C],
  in    a: f32[C, S],
  in    b, c: f32[B, T, S],
  inout state: f32[B, C, S],
  out   y: f32[B, T, C],
) {
  specialize S = 16
  carry h[n, i, s] = state[n, i, s]
  scan t < T {
    let step[n, i] = softplus(dt[n, t, i])
    h[n, i, s] = h[n, i, s] * exp(step[n, i] * a[i, s]) + step[n, i] * x[n, t, i] * b[n, t, s]
    y[n, t, i] = sum(s: h[n, i, s] * c[n, t, s])
  }
  state[n, i, s] = h[n, i, s]
}

# The discounted returns of N episodes, as in reinforcement learning. `reverse` scans from the last step back. No
# read gives the extent of the carry's index, so `n < N` states it.
kernel returns[N, T](in reward: f32[N, T], in discount: f32, out value: f32[N, T]) {
  carry later[n < N] = 0
  scan t < T reverse {
    later[n] = reward[n, t] + discount * later[n]
    value[n, t] = later[n]
  }
}
