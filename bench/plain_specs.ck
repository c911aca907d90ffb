# Kernels for the section `chooser`, each in the first wording that comes to mind.

kernel covariance[N, D](in x: f32[N, D], in mean: f32[D], out c: f32[D, D]) {
  c[i, j] = sum(n: (x[n, i] - mean[i]) * (x[n, j] - mean[j])) / N
}

kernel batched[B, M, N, K](in a: f32[B, M, K], in b: f32[B, K, N], out c: f32[B, M, N]) {
  c[s, m, n] = sum(k: a[s, m, k] * b[s, k, n])
}

kernel swiglu_layer[M, H, K](in x: f32[M, K], in gate, up: bf16[H, K], out y: f32[M, H]) {
  y[m, h] = silu(sum(k: x[m, k] * gate[h, k])) * sum(k: x[m, k] * up[h, k])
}

kernel scaled_i8[M, N, G](in w: i8[N, G, 64], in scale: f32[N, G], in x: i8[M, G, 64], out y: f32[M, N]) {
  y[m, n] = sum(g: scale[n, g] * sum(i: w[n, g, i] * x[m, g, i]))
}

kernel nearest[N, C, D](in x: f32[N, D], in centre: f32[C, D], out label: i32[N]) {
  label[n] = argmax(c: -sum(d: (x[n, d] - centre[c, d]) * (x[n, d] - centre[c, d])))
}

kernel standardise[N, D](in x: f64[N, D], out y: f64[N, D]) {
  let mean[d] = sum(n: x[n, d]) / N
  let spread[d] = sqrt(sum(n: (x[n, d] - mean[d]) * (x[n, d] - mean[d])) / N)
  y[n, d] = (x[n, d] - mean[d]) / spread[d]
}

kernel to_planes[B, P, C](in x: f32[B, P, C], out y: f32[B, C, P]) {
  y[b, c, p] = x[b, p, c]
}

kernel moving_average[N, T](in x: f32[N, T], in rate: f32, out y: f32[N, T]) {
  carry level[n < N] = 0.0
  scan t < T {
    level[n] = level[n] + rate * (x[n, t] - level[n])
    y[n, t] = level[n]
  }
}

kernel wave[H, W](in now, before: f32[H, W], in speed: f32, out next: f32[H, W]) {
  let around[y, x] = (now[y - 1, x] ?? 0) + (now[y + 1, x] ?? 0) + (now[y, x - 1] ?? 0) + (now[y, x + 1] ?? 0)
  next[y, x] = 2 * now[y, x] - before[y, x] + speed * (around[y, x] - 4 * now[y, x])
}

kernel convolve[C, F, T](in x: f32[C, T + 2], in w: f32[F, C, 3], out y: f32[F, T]) {
  y[f, t < T] = sum(c, k: w[f, c, k] * x[c, t + k])
}
