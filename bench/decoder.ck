# What a decoder spends its time on, beside its plain linear layers.
import "ggml.ck"

kernel round_to_8_bits[M, B, L](in x: f32[M, B, L], out q: i8[M, B, L], out step: f32[M, B]) {
  let top[m, b] = max(i: abs(x[m, b, i]))
  q[m, b, i] = int(round(x[m, b, i] * (top[m, b] > 0 ? 127 / top[m, b] : 0)))
  step[m, b] = top[m, b] / 127
}

kernel attention[T, L, G, R, D](in q: f32[T, G, R, D], in k, v: f16[G, L, D], out y: f32[T, G, R, D]) {
  require L >= T
  let score[t, g, r, l] = sum(d: q[t, g, r, d] * k[g, l, d]) * rsqrt(D)
  let top[t, g, r] = max(l < L - T + t + 1: score[t, g, r, l])
  let weight[t, g, r, l] = exp(score[t, g, r, l] - top[t, g, r])
  let total[t, g, r] = sum(l < L - T + t + 1: weight[t, g, r, l])
  y[t, g, r, d] = sum(l < L - T + t + 1: weight[t, g, r, l] * v[g, l, d]) / total[t, g, r]
}

kernel experts[T, U, E, N, B](in w: q4_K[E, N, B], in id: i32[T, U], in x: f32[T, B, 256], out y: f32[T, U, N]) {
  require E > 0
  let q, step = round_to_8_bits(x)
  y[t, u, n] = sum(b: step[t, b] * q4_K_dot(w[min(max(id[t, u], 0), E - 1), n, b], q[t, b]))
}

kernel top[N, K](in x: f32[N], out place: i32[K]) {
  carry left[i] = x[i]
  scan k < K {
    let best = argmax(i: left[i])
    place[k] = best
    left[i] = i == best ? -inf : left[i]
  }
}
