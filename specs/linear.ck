# Linear layers from K inputs to N outputs, with the weights as PyTorch and ggml store them: a row for each output.

# M tokens at once. Both operands run along k, unlike those of matmul in transformer.ck.
kernel linear[M, N, K](in x: f32[M, K], in w: f32[N, K], in bias: f32[N], out y: f32[M, N]) {
  y[m, n] = sum(k: x[m, k] * w[n, k]) + bias[n]
}

# One token, as in decoding. Each weight is used once, so memory sets the speed.
kernel matvec[N, K](in w: f32[N, K], in x: f32[K], out y: f32[N]) {
  y[n] = sum(k: w[n, k] * x[k])
}

# Rounds NB blocks of 32 values to 8 bits, with a scale for each block, as ggml's q8_0 does. A block of zeros gets
# the scale 0.
kernel quantise_q8[NB](in x: f32[NB, 32], out q: i8[NB, 32], out scale: f32[NB]) {
  let step[b] = max(i: abs(x[b, i])) / 127
  let inverse[b] = step[b] > 0 ? 1 / step[b] : 0
  q[b, i] = int(round(x[b, i] * inverse[b]))
  scale[b] = step[b]
}

# matvec with both operands in that form. The sum within a block is of integers, and so exact.
kernel matvec_q8[N, NB](
  in  w: i8[N, NB, 32],
  in  w_scale: f32[N, NB],
  in  x: i8[NB, 32],
  in  x_scale: f32[NB],
  out y: f32[N],
) {
  y[n] = sum(b: w_scale[n, b] * x_scale[b] * sum(i: w[n, b, i] * x[b, i]))
}
