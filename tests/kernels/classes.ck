# Kernels whose best schedule depends on their sizes, and subscripts with edges.

kernel coded[M, N, B](in w: u8[N, B, 20], in x: i8[M, B, 16], in gain: f32[M, B], out y: f32[M, N]) {
  let scale[n, b, j < 2] = j < 1 ? (w[n, b, 16] & 7) + (w[n, b, 17] >> 6) : ((w[n, b, 18] >> 5) | (w[n, b, 19] & 1)) - 2
  let level[m, b] = max(i: abs(x[m, b, i])) & 3
  y[m, n] = sum(b: gain[m, b] * (level[m, b] * scale[n, b, 0]
    + scale[n, b, 1] * sum(i < 16: (w[n, b, i] & 3) * x[m, b, i])))
}

kernel running[M, N](in x: f32[M, N], out y: f32[M, N]) {
  carry total[m < M] = 0.0
  scan n < N {
    total[m] = total[m] + x[m, n]
    y[m, n] = total[m]
  }
}

kernel centred[N, D](in x: f32[N, D], out y: f32[N, D]) {
  y[n, d] = x[n, d] - max(e: x[n, e])
}

kernel framed[H, W](in x: f32[H, W], out y: f32[H, W]) {
  y[r, c] = x[r, c] + (x[r - 1, c + 2] ?? 1) - 2 * (x[r + 1, c - 19] ?? 0)
}

kernel wrapped[H, W](in x: f32[H, W], out y: f32[H, W]) {
  y[r, c] = x[r, c] + 2 * x[(r + 1) % H, (c - 3) % W] - x[r, min(max(c + 5, 0), W - 1)] + x[r, (c + r) % W]
}

kernel padded[N, K](in x: f32[N], in h: f32[K], out y: f32[N]) {
  y[n < N] = sum(k: h[k] * (x[n + K // 2 - k] ?? 0))
}

kernel trailing[T, L, D](in x: f16[L, D], in w: f32[T], out y: f32[T, D]) {
  y[t, d] = w[t] * sum(l < L - T + t + 3: x[l, d] ?? 1)
}

kernel far[H, W](in x: f32[H, W], in b: f32[H], out y: f32[H, W]) {
  y[r, c] = (x[r, c - 1] ?? 0) + (b[r * 100000000 - 100000000] ?? 0)
}

kernel divided[W](in x: f32[W], in by: f32[2], out y: f32[W]) {
  y[c] = x[c] / by[c >= 2 ? 1 : 0]
}

kernel joined[A, B](in a: f32[A], in b: f32[B], out y: f32[A + B]) {
  y[i < A + B] = i < A ? (a[i] ?? 0) : (b[i - A] ?? 0)
}
