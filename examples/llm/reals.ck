# The kernels of blocks.ck for a matrix that is not quantised. Its `block` is one number.

kernel multiply[T, N, B](in w: block[N, B], in x: f32[T, B], out y: f32[T, N]) {
  y[t, n] = sum(b: w[n, b] * x[t, b])
}

kernel expand[B](in row: block[B], out y: f32[B]) {
  y[b] = row[b]
}
