# What a transformer decoder needs besides rmsnorm.ck and gates.ck.
import "attention.ck"

# The total of some weights, as a divisor. It is at least 1 unless there are none, and then their share is 0, not NaN.
fn divisor(total) = total + 1e-18

# Turns each of N rows of scores into probabilities. Subtracting the row's greatest keeps `exp` from overflowing;
# `max` reduces as `sum` does. A score of -inf is masked, and a row that has no other gives zeros.
kernel softmax[N, D](in x: f32[N, D], out y: f32[N, D]) {
  let top[n] = max(max(d: x[n, d]), -0x1.fffffep127)
  let e[n, d] = exp(x[n, d] - top[n])
  let total[n] = sum(d: e[n, d])
  y[n, d] = e[n, d] / divisor(total[n])
}

# The normalisation of GPT-2 and BERT: each row gets mean 0 and variance 1, then a learned weight and bias. Centring
# before squaring stays accurate when the mean is large, and `rest` takes out what the rounding of that mean leaves.
kernel layernorm[N, D](in x: f32[N, D], in w, b: f32[D], in eps: f32, out y: f32[N, D]) {
  let mean[n] = sum(d: x[n, d]) / D
  let centred[n, d] = x[n, d] - mean[n]
  let rest[n] = sum(d: centred[n, d]) / D
  let scale[n] = rsqrt(abs(sum(d: centred[n, d] * centred[n, d]) / D - min(rest[n] * rest[n], 3e38)) + eps)
  y[n, d] = (centred[n, d] - rest[n]) * scale[n] * w[d] + b[d]
}

# The product of an M x K and a K x N matrix. The spec names no loop order or tile: the compiler chooses them.
kernel matmul[M, N, K](in a: f32[M, K], in b: f32[K, N], out c: f32[M, N]) {
  c[m, n] = sum(k: a[m, k] * b[k, n])
}

# Rotary position embedding, for T tokens and H heads of size 2P: pair p turns by an angle that grows with the
# token's position. A pair's two members are half a head apart, and c says which one. Indices are integers, usable in
# arithmetic and in subscripts such as `1 - c`.
kernel rope[T, H, P](in x: f32[T, H, 2, P], in pos: i32[T], in base: f32, out y: f32[T, H, 2, P]) {
  let angle[t, p < P] = pos[t] * pow(base, -p / P)
  y[t, h, c, p] = turned(x[t, h, c, p], x[t, h, 1 - c, p], c, cos(angle[t, p]), sin(angle[t, p]))
}

# One decoding step for B sequences: appends a key and a value to each cache at `pos`, then attends over what the
# cache holds. H query heads of size D share G cached heads, and a cache has room for L tokens. A position of -1
# marks a slot that is padding: it stores nothing and gives zeros.
kernel decode_attention[B, H, G, L, D](
  in    q: f32[B, H, D],
  in    k, v: f32[B, G, D],
  in    pos: i32[B],
  inout keys, values: f16[B, G, L, D],
  out   y: f32[B, H, D],
) {
  # Checked at each call, before anything is written.
  require G > 0 && H % G == 0
  # An `inout` can be stored to at a place that depends on data; the rest of it is kept. Later reads see the store.
  keys[n, g, pos[n], d] = k[n, g, d]
  values[n, g, pos[n], d] = v[n, g, d]
  let score[n, h, l < L] = sum(d: q[n, h, d] * (keys[n, h // (H // G), l, d] ?? 0)) * rsqrt(D)
  # A reduction's extent may depend on data too. Such a read might be out of range, so it must have a `??`.
  let top[n, h] = max(l < pos[n] + 1: score[n, h, l] ?? -inf)
  let weight[n, h, l] = exp(score[n, h, l] - top[n, h])
  let total[n, h] = sum(l < pos[n] + 1: weight[n, h, l] ?? 0)
  y[n, h, d] = sum(l < pos[n] + 1: (weight[n, h, l] ?? 0) * (values[n, h // (H // G), l, d] ?? 0))
             / divisor(total[n, h])
}

# A matrix of M rows in ggml's q4_0 format times a vector, decoded with bit operators. A row has NB blocks of 18
# bytes: an f16 scale, then 32 four-bit weights offset by 8, the first 16 in the low nibbles.
kernel matvec_q4_0[M, NB](in blocks: u8[M, NB, 18], in x: f32[NB, 2, 16], out y: f32[M]) {
  let scale[m, b] = f16_from_bits(blocks[m, b, 0] | (blocks[m, b, 1] << 8))
  y[m] = sum(b: scale[m, b] * sum(half, i: (((blocks[m, b, 2 + i] >> (4 * half)) & 15) - 8) * x[b, half, i]))
}

# Picks the likeliest of V tokens for each row. `argmax` gives the first index of the greatest value.
kernel greedy[N, V](in logits: f32[N, V], out token: i32[N]) {
  token[n] = argmax(v: logits[n, v])
}

# Looks up each token's row of a bf16 table. A token outside the table gives zeros.
kernel embed[N, V, D](in table: bf16[V, D], in token: i32[N], out y: f32[N, D]) {
  y[n, d] = table[token[n], d] ?? 0
}
