# Attention in the wordings that people use. Each gives y[h, t, d] from q[h, t, d], k[g, l, d] and v[g, l, d].

kernel causal[H, T, L, D](in q: f32[H, T, D], in k, v: f32[H, L, D], out y: f32[H, T, D]) {
  require L >= T
  let s[h, t, l] = sum(d: q[h, t, d] * k[h, l, d]) * rsqrt(D)
  let top[h, t] = max(l < L - T + t + 1: s[h, t, l])
  let e[h, t, l] = exp(s[h, t, l] - top[h, t])
  y[h, t, d] = sum(l < L - T + t + 1: e[h, t, l] * v[h, l, d]) / sum(l < L - T + t + 1: e[h, t, l])
}

kernel added[H, T, L, D](in q: f32[H, T, D], in k, v: f32[H, L, D], in mask: f16[T, L], out y: f32[H, T, D]) {
  let s[h, t, l] = sum(d: q[h, t, d] * k[h, l, d]) / sqrt(D) + mask[t, l]
  let e[h, t, l] = exp(s[h, t, l] - max(j: s[h, t, j]))
  let p[h, t, l] = e[h, t, l] / sum(j: e[h, t, j])
  y[h, t, d] = sum(l: p[h, t, l] * v[h, l, d])
}

# A row with no key gives zeros.
kernel chosen[H, T, L, D](in q: f32[H, T, D], in k, v: f32[H, L, D], in sees: bool[T, L], out y: f32[H, T, D]) {
  let s[h, t, l] = sees[t, l] ? sum(d: q[h, t, d] * k[h, l, d]) * rsqrt(D) : -inf
  let top[h, t] = max(l: s[h, t, l])
  let e[h, t, l] = sees[t, l] ? exp(s[h, t, l] - top[h, t]) : 0
  let total[h, t] = sum(l: e[h, t, l])
  y[h, t, d] = sum(l: e[h, t, l] * v[h, l, d]) / max(total[h, t], 1)
}

kernel ranges[H, T, L, D](in q: f32[H, T, D], in k, v: f32[H, L, D], in first, end: i32[T], out y: f32[H, T, D]) {
  let s[h, t, l] = sum(d: q[h, t, d] * k[h, l, d]) * rsqrt(D)
  let top[h, t] = max(l in first[t]..end[t]: s[h, t, l] ?? -inf)
  let e[h, t, l] = exp(s[h, t, l] - top[h, t])
  let total[h, t] = sum(l in first[t]..end[t]: e[h, t, l] ?? 0)
  y[h, t, d] = sum(l in first[t]..end[t]: (e[h, t, l] ?? 0) * (v[h, l, d] ?? 0)) / max(total[h, t], 1)
}

kernel grouped[H, G, T, L, D](in q: f32[H, T, D], in k, v: f16[G, L, D], out y: f32[H, T, D]) {
  require G > 0 && H % G == 0 && L >= T
  let s[h, t, l] = sum(d: q[h, t, d] * k[h // (H // G), l, d])
  let top[h, t] = max(l < L - T + t + 1: s[h, t, l])
  let total[h, t] = sum(l < L - T + t + 1: exp((s[h, t, l] - top[h, t]) * rsqrt(D)))
  let shift[h, t] = top[h, t] * rsqrt(D) + log(total[h, t])
  y[h, t, d] = sum(l < L - T + t + 1: exp(s[h, t, l] * rsqrt(D) - shift[h, t]) * v[h // (H // G), l, d])
}

kernel log_sum_exp[N, V](in x: f32[N, V], out y: f32[N]) {
  let top[n] = max(v: x[n, v])
  y[n] = top[n] + log(sum(v: exp(x[n, v] - top[n])))
}

# No softmax, but its rows differ in length too.
kernel triangle[M, N](in a: f32[M, M], in b: f32[M, N], out y: f32[M, N], out z: f32[M]) {
  y[i, n] = sum(j < i + 1: a[i, j] * b[j, n])
  z[i] = sum(j < M - i: a[i, j] * a[0, j])
}

# Their shifts do not follow the maximum, so blocks would overflow or lose weights.
kernel other_shifts[N, V](in x: f32[N, V], in sign: f32, out soft, low: f32[N]) {
  let top[n] = max(v: x[n, v])
  let bottom[n] = min(v: x[n, v])
  soft[n] = sum(v: exp(sign * (x[n, v] - (sign > 0 ? top[n] : bottom[n]))))
  low[n] = sum(v: x[n, v] < 1 ? exp(x[n, v] - (top[n] - 200)) : 0)
}
