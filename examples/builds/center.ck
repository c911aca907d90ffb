# Subtracts the mean from each row.
kernel center[N, D](in x: f32[N, D], out y: f32[N, D]) {
  let mean[n] = sum(d: x[n, d]) / D
  y[n, d] = x[n, d] - mean[n]
}
