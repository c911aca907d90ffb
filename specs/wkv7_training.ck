# RWKV-7 for training: the recurrence that wkv7.ck explains, and its backward pass, which ckgen derives.
#
# The backward pass needs the state of each of the T tokens. It saves about 2 sqrt(T) of them and computes the others
# again, and never divides by a decay. `ckgen explain` prints its statements.
kernel wkv7_forward[B, T, H, S](
  in  r, w, k, v, a, b: f32[B, T, H, S],
  in  state_in: f32[B, H, S, S],
  out y: f32[B, T, H, S],
  out state_out: f32[B, H, S, S],
) {
  specialize S = 64
  carry s[n, h, i, j] = state_in[n, h, i, j]
  scan t < T {
    let sa[n, h, i] = sum(j: a[n, t, h, j] * s[n, h, i, j])
    s[n, h, i, j] = s[n, h, i, j] * w[n, t, h, j] + v[n, t, h, i] * k[n, t, h, j]
                  + sa[n, h, i] * b[n, t, h, j]
    y[n, t, h, i] = sum(j: s[n, h, i, j] * r[n, t, h, j])
  }
  state_out[n, h, i, j] = s[n, h, i, j]
}

kernel wkv7_backward = grad(wkv7_forward, r, w, k, v, a, b, state_in)
