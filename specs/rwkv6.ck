# The time mixing of RWKV-6, for B sequences of T tokens. wkv7.ck explains `carry` and `scan`.

# Blends each token with the one before it, channel by channel. `last` is the token before the first, which `??`
# falls back on where t - 1 is out of range.
kernel token_shift[B, T, C](in x: f32[B, T, C], in last: f32[B, C], in mix: f32[C], out y: f32[B, T, C]) {
  let previous[n, t < T, c] = x[n, t - 1, c] ?? last[n, c]
  y[n, t, c] = x[n, t, c] + (previous[n, t, c] - x[n, t, c]) * mix[c]
}

# Each of H heads remembers the past in an S x S matrix, whose rows go with keys and whose columns go with values. A
# token reads the memory with `r`, seeing its own key and value with the weight `u`. Then it fades the rows by `w` and
# writes itself in.
kernel wkv6[B, T, H, S](
  in    r, w, k, v: f32[B, T, H, S],
  in    u: f32[H, S],
  inout state: f32[B, H, S, S],
  out   y: f32[B, T, H, S],
) {
  specialize S = 64
  carry s[n, h, i, j] = state[n, h, i, j]
  scan t < T {
    let kv[n, h, i, j] = k[n, t, h, i] * v[n, t, h, j]
    y[n, t, h, j] = sum(i: r[n, t, h, i] * (u[h, i] * kv[n, h, i, j] + s[n, h, i, j]))
    s[n, h, i, j] = s[n, h, i, j] * w[n, t, h, i] + kv[n, h, i, j]
  }
  state[n, h, i, j] = s[n, h, i, j]
}
