# Layers in a first wording, for the section `training`. Their backward passes are derived.

kernel grouped_attention[B, H, G, T, D](in q: f32[B, H, T, D], in k, v: f32[B, G, T, D], out y: f32[B, H, T, D]) {
  require G > 0 && H % G == 0
  let s[b, h, i, j] = j <= i ? sum(d: q[b, h, i, d] * k[b, h // (H // G), j, d]) / sqrt(D) : -inf
  let m[b, h, i] = max(j: s[b, h, i, j])
  let e[b, h, i, j] = exp(s[b, h, i, j] - m[b, h, i])
  let p[b, h, i, j] = e[b, h, i, j] / sum(l: e[b, h, i, l])
  y[b, h, i, d] = sum(j: p[b, h, i, j] * v[b, h // (H // G), j, d])
}

kernel cross_attention[N, M, D](in q: f32[N, D], in k, v: f32[M, D], out y: f32[N, D]) {
  let s[i, j] = sum(d: q[i, d] * k[j, d]) * rsqrt(D)
  let m[i] = max(j: s[i, j])
  let z[i] = sum(j: exp(s[i, j] - m[i]))
  y[i, d] = sum(j: exp(s[i, j] - m[i]) * v[j, d]) / z[i]
}

kernel window_attention[H, T, D](in q, k, v: f32[H, T, D], out y: f32[H, T, D]) {
  let s[h, i, j] = j <= i && j > i - 256 ? sum(d: q[h, i, d] * k[h, j, d]) * rsqrt(D) : -inf
  let m[h, i] = max(j: s[h, i, j])
  let w[h, i, j] = exp(s[h, i, j] - m[h, i])
  y[h, i, d] = sum(j: w[h, i, j] * v[h, j, d]) / sum(j: w[h, i, j])
}

kernel linear_loss[N, D, V](in x: f32[N, D], in w: f32[V, D], in target: i64[N], out loss: f32) {
  let logit[n, v] = sum(d: x[n, d] * w[v, d])
  let top[n] = max(v: logit[n, v])
  loss = sum(n: top[n] + log(sum(v: exp(logit[n, v] - top[n]))) - (logit[n, target[n]] ?? 0)) / N
}

kernel energy[N](in x: f32[N, 3], in q: f32[N], out e: f32) {
  let r2[i, j] = sum(c: (x[i, c] - x[j, c]) * (x[i, c] - x[j, c])) + 0.01
  e = sum(i, j: i != j ? q[i] * q[j] * rsqrt(r2[i, j]) : 0)
}

kernel mlp[N, D, F](in x: f32[N, D], in u: f32[F, D], in w: f32[D, F], out y: f32[N, D]) {
  let h[n, f] = relu(sum(d: x[n, d] * u[f, d]))
  y[n, d] = sum(f: h[n, f] * w[d, f])
}

kernel conv_nhwc[N, H, W, I, O](in x: f32[N, H, W, I], in w: f32[3, 3, I, O], in b: f32[O], out y: f32[N, H, W, O]) {
  y[n, r, c, o] = relu(b[o] + sum(p, q, i: (x[n, r + p - 1, c + q - 1, i] ?? 0) * w[p, q, i, o]))
}

kernel conv_strided[N, I, O, H, W](in x: f32[N, I, 2 * H, 2 * W], in w: f32[O, I, 3, 3], out y: f32[N, O, H, W]) {
  y[n, o, r, c] = sum(i, a, b: w[o, i, a, b] * (x[n, i, 2 * r + a - 1, 2 * c + b - 1] ?? 0))
}

kernel conv_causal[N, I, O, T, K](in x: f32[N, I, T], in w: f32[O, I, K], out y: f32[N, O, T]) {
  y[n, o, t] = sum(i, k: w[o, i, k] * (x[n, i, t + k - K + 1] ?? 0))
}

kernel conv_depthwise[N, C, H, W](in x: f32[N, C, H, W], in w: f32[C, 3, 3], out y: f32[N, C, H, W]) {
  y[n, k, r, c] = sum(a, b: w[k, a, b] * (x[n, k, r + a - 1, c + b - 1] ?? 0))
}

kernel max_pool[N, C, H, W](in x: f32[N, C, 2 * H, 2 * W], out y: f32[N, C, H, W]) {
  y[n, k, r, c] = max(a < 3, b < 3: x[n, k, 2 * r + a - 1, 2 * c + b - 1] ?? -inf)
}

kernel gru[B, T, H](in gx: f32[B, T, 3, H], in w: f32[3, H, H], out y: f32[B, T, H]) {
  carry h[n < B, j < H] = 0
  scan t < T {
    let u[n, g, j] = sum(k: w[g, j, k] * h[n, k])
    let r[n, j] = sigmoid(gx[n, t, 0, j] + u[n, 0, j])
    let z[n, j] = sigmoid(gx[n, t, 1, j] + u[n, 1, j])
    h[n, j] = (1 - z[n, j]) * tanh(gx[n, t, 2, j] + r[n, j] * u[n, 2, j]) + z[n, j] * h[n, j]
    y[n, t, j] = h[n, j]
  }
}

kernel embedding_bag[B, L, V, D](in table: f32[V, D], in id: i64[B, L], out y: f32[B, D]) {
  y[b, d] = sum(l: table[id[b, l], d] ?? 0)
}

kernel experts[N, U, E, O, D](in x: f32[N, D], in w: f32[E, O, D], in gate: f32[N, U], in e: i64[N, U], out y: f32[N, O]) {
  y[n, o < O] = sum(u: gate[n, u] * sum(d: x[n, d] * (w[e[n, u], o, d] ?? 0)))
}

kernel bilinear[N, C, H, W, P](in x: f32[N, C, H, W], in at: f32[N, P, 2], out y: f32[N, C, P]) {
  let x0[n, p] = int(floor(at[n, p, 0]))
  let y0[n, p] = int(floor(at[n, p, 1]))
  let fx[n, p] = at[n, p, 0] - floor(at[n, p, 0])
  let fy[n, p] = at[n, p, 1] - floor(at[n, p, 1])
  y[n, c, p] = (1 - fy[n, p]) * ((1 - fx[n, p]) * (x[n, c, y0[n, p], x0[n, p]] ?? 0) + fx[n, p] * (x[n, c, y0[n, p], x0[n, p] + 1] ?? 0))
    + fy[n, p] * ((1 - fx[n, p]) * (x[n, c, y0[n, p] + 1, x0[n, p]] ?? 0) + fx[n, p] * (x[n, c, y0[n, p] + 1, x0[n, p] + 1] ?? 0))
}
