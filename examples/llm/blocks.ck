# A matrix of N rows, each of B quantised blocks. matrix.c adds a line that says which format's: it defines the type
# `block`, its LENGTH, and the functions `dot` and `value`.
import "ggml.ck"

# As in ggml, the activations are rounded to 8 bits, with a scale for each block.
kernel multiply[T, N, B](in w: block[N, B] packed, in x: f32[T, B, LENGTH], out y: f32[T, N]) {
  let top[t, b] = max(i: abs(x[t, b, i]))
  let q[t, b, i] = i8(round(x[t, b, i] * (top[t, b] > 0 ? 127 / top[t, b] : 0)))
  let step[t, b] = top[t, b] / 127
  y[t, n] = sum(b: step[t, b] * dot(w[n, b], q[t, b]))
}

kernel expand[B](in row: block[B], out y: f32[B, LENGTH]) {
  y[b, i] = value(row[b], i)
}
