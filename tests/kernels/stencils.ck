kernel twice[H, W](in u: f32[H, W], out v: f32[H, W]) {
  let l[y, x] = (u[y - 1, x] ?? 0) + (u[y + 1, x] ?? 0) + (u[y, x - 1] ?? 0) + (u[y, x + 1] ?? 0) - 4 * u[y, x]
  v[y, x] = (l[y - 1, x] ?? 0) + (l[y + 1, x] ?? 0) + (l[y, x - 1] ?? 0) + (l[y, x + 1] ?? 0) - 4 * l[y, x]
}

kernel ahead[N](in x: f32[N + 8], out y: f32[N]) {
  let a[i < N + 4] = sqrt(abs(x[i] + x[i + 2] + x[i + 4]))
  y[i] = max(a[i], a[i + 1]) - a[i + 4]
}

kernel sobel[H, W](in p: u8[H, W], out q: u8[H, W]) {
  let e[y < H, x < W] = abs(3 * p[y, max(x - 1, 0)] - 2 * p[y, x]) + 5 * p[y, min(x + 1, W - 1)]
  let d[y < H, x < W] = p[y, min(x + 1, W - 1)] - p[y, max(x - 1, 0)]
  q[y, x] = abs(e[min(y + 1, H - 1), x] - e[max(y - 1, 0), x]) + abs(d[max(y - 1, 0), x] + d[y, x]) > 300 ? 255 : d[y, x]
}

kernel short_rows[N](in x: f32[N, 3], out y: f32[N, 3], out total: f32) {
  y[n, c] = (x[n - 1, c] ?? 7) - (x[n + 2, c] ?? 0)
  total = sum(n, c: x[n, c] * (x[n + 1, c] ?? 1))
}

kernel border[H, W](in u: f32[H, W], out v: f32[H, W]) {
  v[y, x] = y == 0 || x < 2 || x == W - 1 ? u[y, x] : (u[y - 1, x] ?? 0) - (u[y, x + 1] ?? 0)
}

kernel wrapped[N](in x: f32[N], in by: i64, out y, z: f32[N]) {
  y[i] = x[(i + N - 1) % N] + 16 * x[(i + 3) % N] + 256 * x[N - 1 - i]
  z[i] = x[(i + by) % N] + 16 * (x[i + by] ?? 5)
}

kernel reflected[N](in x: f32[N], out y: f32[N]) { y[i] = (x[abs(i - 2)] ?? 5) + 16 * (x[N - 1 - abs(N - 3 - i)] ?? 5) }

kernel sparse[R, E, N](in start: i64[R + 1], in column: i32[E], in a: f32[E], in x: f32[N], out y: f32[R]) {
  y[r] = sum(k in start[r]..start[r + 1]: (a[k] ?? 1) * (x[column[k] ?? -1] ?? 2))
}

kernel expert[T, X, K](in id: i32[T], in x: f32[T, K], in w: f32[X, K], out y: f32[T]) {
  y[t] = sum(k: x[t, k] * (w[id[t], k] ?? 1))
}

kernel correlation[N](in x: f32[N], in by: i32, out y: f32) { y = sum(i: x[i] * (x[(i + by) % N] + x[(i - 2) % N])) }
