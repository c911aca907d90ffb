kernel total[N](in x: f32[N], out y: f32) { y = sum(i: x[i] * x[i]) }

kernel place[M, N](in x: f32[M, N], out at: i32[M]) { at[m] = argmax(n: x[m, n]) }

kernel integer_place[N](in x: i64[N], out at: i64) { at = argmax(n: x[n]) }

kernel groups[N, G](in group: i32[N], in x: f32[N], inout total, top: f32[G]) {
  total[group[n]] += x[n]
  top[group[n]] max= x[n]
}

kernel counts[N, G](in group: i64[N], in x: i8[N], inout count: u8[G], inout total, least: i8[G]) {
  count[group[n]] += 1
  total[group[n]] += x[n]
  least[group[n]] min= x[n]
}

kernel add_rows[N, G, D](in group: i32[N], in x: f64[N, D], inout w: f64[G, D]) { w[group[n], d] += x[n, d] }

kernel put[N, G](in group: i32[N], in x: f32[N], inout y: f32[G]) { y[group[n]] = sqrt(x[n]) }

kernel low_rank[M, K, R, N](in x: f32[M, K], in a: f32[K, R], in b: f32[R, N], out y: f32[M, N]) {
  y[m, n] = sum(k, r: x[m, k] * a[k, r] * b[r, n] / 2)
}

kernel trace[N](in a, b, c: f64[N, N], out y: f64) { y = sum(i, j, k: a[i, j] * b[j, k] * c[k, i]) }

kernel add_blocks[N, G, H, W](in group: i32[N], in x: f32[N, H, W], inout w: f32[G, H, W] strided) {
  w[group[n], i, j] += x[n, i, j]
}
