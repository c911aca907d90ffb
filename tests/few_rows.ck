# Calls with few results and many terms for each, which a device must cut into blocks of terms.

kernel softmax[N, D](in x: f32[N, D], out y: f32[N, D]) {
  let top[n] = max(d: x[n, d])
  let e[n, d] = exp(x[n, d] - top[n])
  y[n, d] = e[n, d] / sum(k: e[n, k])
}

kernel greedy[N, V](in x: f32[N, V], out t: i32[N]) { t[n] = argmax(v: x[n, v]) }

kernel weight_slopes[M, N, K](in a: f32[K, M], in b: f32[K, N], out c: f32[M, N]) { c[m, n] = sum(k: a[k, m] * b[k, n]) }

kernel histogram[N](in x: u8[N], out h: i32[256]) {
  h[b] = 0
  h[x[i]] += 1
}

kernel binned[N, B](in at: i32[N], in x: f32[N], inout h: f32[B]) { h[at[i]] += x[i] }

kernel attend[H, L, D](in q: f32[H, D], in k, v: f32[H, L, D], out y: f32[H, D]) {
  let s[h, l] = sum(d: q[h, d] * k[h, l, d])
  let top[h] = max(l: s[h, l])
  let w[h, l] = exp(s[h, l] - top[h])
  y[h, d] = sum(l: w[h, l] * v[h, l, d]) / sum(l: w[h, l])
}

kernel running[N, T](in x: f32[N, T], out y: f32[N, T]) {
  carry s[n < N] = 0.0
  scan t < T {
    s[n] = s[n] + x[n, t]
    y[n, t] = s[n]
  }
}

kernel smooth[T, C](in x, a: f32[T, C], out y: f32[T, C], out last: f32[C]) {
  carry s[c < C] = 0.0
  scan t < T {
    s[c] = sigmoid(a[t, c]) * s[c] + x[t, c]
    y[t, c] = s[c]
  }
  last[c] = s[c]
}
