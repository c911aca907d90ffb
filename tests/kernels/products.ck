# Contractions where people put them.

kernel plain[M, N, K](in a: f64[M, K], in b: f64[K, N], out c: f64[M, N]) { c[m, n] = sum(k: a[m, k] * b[k, n]) }

kernel turned[M, N, K](in a: f32[K, M], in b: f16[N, K], inout c: f32[M, N]) {
  c[m, n] = c[m, n] + sum(k: a[k, m] * b[n, k])
}

kernel chained[M, N, K](in x: f32[M, K], in w: f32[N, K], in v: f32[K, N], out y: f32[M, K]) {
  let u[m, n] = min(relu(sum(k: x[m, k] * w[n, k])), 5.0)
  y[m, k] = sum(n: u[m, n] * v[k, n])
}

kernel side_by_side[M, N, K](in x: f32[M, K], in w, v: f32[N, K], out y: f32[M, N]) {
  y[m, n] = relu(sum(k: x[m, k] * w[n, k])) - sum(k: x[m, k] * v[n, k])
}

kernel scaled[M, N, K](in x: f32[M, K], in w: f32[N, K], in scale: f32[K], out y: f32[M, N]) {
  y[m, n] = sum(k: x[m, k] * w[n, k] * scale[k])
}

kernel scaled_first[M, N, K](in x: f32[M, K], in w: f32[N, K], in scale: f32[K], out y: f32[M, N]) {
  y[m, n] = sum(k: scale[k] * (w[n, k] * x[m, k]))
}
kernel scaled_backward = grad(scaled, x, w)

kernel stepped[T, M, N](in x: f32[T, M, N], in w: f32[N, N], out y: f32[T, M, N]) {
  carry h[m < M, n < N] = 0.0
  scan t < T {
    let next[m, n] = min(max(x[t, m, n] + sum(k < N: h[m, k] * w[n, k]), -3.0), 3.0)
    h[m, n] = next[m, n]
    y[t, m, n] = next[m, n]
  }
}
