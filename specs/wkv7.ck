# The recurrence that takes the place of attention in RWKV-7: B sequences of T tokens, with H heads of size S.
#
# Each head remembers the past in an S x S matrix, whose rows go with values and whose columns go with keys. A token
# fades the columns by `w`, writes its value `v` under its key `k`, and corrects the memory by reading it with `a` and
# writing what it found under `b`. The output is the new memory read with `r`.

# To continue a sequence, pass `state_out` as the next call's `state_in`; the two may be the same pointer.
kernel wkv7[B, T, H, S](
  in  r, w, k, v, a, b: f32[B, T, H, S],
  in  state_in: f32[B, H, S, S],
  out y: f32[B, T, H, S],
  out state_out: f32[B, H, S, S],
) {
  # Adds a variant tuned to the usual head size. Other sizes still work.
  specialize S = 64
  # A `carry` is a value that a `scan` may assign again; this is its value before the first token.
  carry s[n, h, i, j] = state_in[n, h, i, j]
  # Tokens run in order. Sequences, heads and rows of the state are independent, which the compiler finds itself.
  scan t < T {
    let sa[n, h, i] = sum(j: a[n, t, h, j] * s[n, h, i, j])
    # The right side reads the old state, and the next statement the new one.
    s[n, h, i, j] = s[n, h, i, j] * w[n, t, h, j] + v[n, t, h, i] * k[n, t, h, j]
                  + sa[n, h, i] * b[n, t, h, j]
    y[n, t, h, i] = sum(j: s[n, h, i, j] * r[n, t, h, j])
  }
  state_out[n, h, i, j] = s[n, h, i, j]
}
