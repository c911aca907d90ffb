# A forward kernel for each rule of differentiation. The tests take the gradient of each with respect to all real inputs.

kernel functions[N](in x, z: f32[N], out a, b, c: f32[N]) {
  let p[i] = 1.5 + sin(x[i])
  a[i] = exp(x[i]) + exp2(z[i]) * expm1(x[i]) + log(p[i]) * log2(p[i]) - log1p(p[i]) / sqrt(p[i]) + rsqrt(p[i])
  b[i] = pow(p[i], z[i]) + pow(z[i], 2) + cos(z[i]) * tanh(x[i]) + erf(z[i]) + fma(x[i], z[i], p[i]) + ldexp(x[i], 3)
  c[i] = sigmoid(x[i]) * silu(z[i]) + softplus(x[i]) * gelu(z[i]) + relu(x[i]) * abs(z[i]) + min(x[i], z[i])
       + max(x[i], -z[i]) + floor(x[i]) * round(z[i]) * z[i]
}

kernel geometry[N](in x, z: f32[N], out a, b, c: f32[N]) {
  let s[i] = 0.8 * sin(x[i])
  a[i] = tan(s[i]) + asin(s[i]) * z[i] + acos(s[i]) * x[i] + atan(z[i])
  b[i] = sinh(x[i]) * cosh(z[i]) + log10(1.5 + s[i]) + cbrt(s[i] - 1.5) * erfc(z[i])
  c[i] = atan2(1.5 + s[i], z[i]) + atan2(z[i], 1.5 + s[i]) * hypot(z[i], s[i] - 1.5)
}

kernel strict_gates[N](in x: f32[N], out y: f32[N]) {
  numerics strict
  y[i] = sigmoid(x[i]) + silu(x[i]) * softplus(x[i]) + gelu(x[i])
}

kernel reductions[N, D](in x: f32[N, D], in w: f32[D], in scale: f32, out y: f32[N], out top, all: f32, out at: i32[N]) {
  y[n] = tanh(sum(d: x[n, d] * exp(w[d] * scale))) * max(min(d: sigmoid(x[n, d] * w[d] + scale)), -9)
  top = max(max(n, d: x[n, d] + w[d]), -9)
  all = prod(n, d: 1 + x[n, d] / (8 * N * D))
  at[n] = argmax(d: x[n, d])
}

kernel attention[T, D](in q, k, v: f32[T, D], out y: f32[T, D]) {
  let total[i < T] = sum(j < i + 1: exp(sum(e: q[i, e] * k[j, e]) / D))
  let weight[i, j] = exp(sum(e: q[i, e] * k[j, e]) / D)
  y[i, d] = sum(j < i + 1: weight[i, j] * v[j, d]) / total[i]
}

kernel shifted[N, K](in x: f32[N], in w: f32[K], out y, window: f32[N]) {
  y[i] = sum(k: w[k] * (x[i + k - 1] ?? w[k])) + x[N - 1 - i] * (x[2 * i] ?? 1) + (x[0] ?? 0) * (x[3 * i + 1] ?? 0)
  window[i] = sum(j < min(i + 1, K): tanh(x[i - j] ?? 0) * (w[j] ?? 0))
}

kernel grouped[H, G, D](in x: f32[G, D], in flat: f32[H * D], in blocks: f32[H, 4], in wave: f32[D], out y: f32[H, D]) {
  y[h, d] = (x[h // (H // G), d] ?? 0) * flat[h * D + d] + blocks[h // 4, h % 4] * wave[h % D]
          + (x[h >> 1, (d + 1) // 3] ?? 0) * sum(k < 3: flat[2 * d + k] ?? 0)
}

kernel lookup[N, V, D](in table: f32[V, D], in token, start: i32[N], out y: f32[N, D], out bag, top, own: f32[N]) {
  y[n, d] = tanh(table[token[n], d] ?? 0) * (table[(n + 1) % V, d] ?? 1)
  bag[n] = sum(j < start[n]: sin(sum(d < D: table[token[n] + j, d] ?? 0)))
  top[n] = max(max(j < start[n]: tanh(table[j, 0] ?? 0)), -2)
  own[n] = table[n, token[n]] ?? 0
}

kernel recurrent[B, T, D](in x: f32[B, T, D], in w: f32[D, D], in rate: f32[D], in first: f32[B, D], out y: f32[B, T]) {
  carry h[n, i] = first[n, i]
  scan t < T {
    h[n, i] = tanh(sum(j: w[i, j] * h[n, j]) / D + x[n, t, i] * sigmoid(rate[i]))
    let kept[n, t, i] = h[n, i] * (x[n, t - 1, i] ?? 1)
  }
  y[n, t] = sum(i: kept[n, t, i] * kept[n, T - 1 - t, i] + h[n, i])
}

kernel both_ways[T, D](in x: f32[T, D], in at: i32[T], out y: f32[T, D], out last: f32[D]) {
  carry a[d < D] = 0.5
  carry b[d < D] = x[0, d] ?? 0
  carry count = 0
  scan t < T {
    let old[d] = a[d]
    a[d] = sin(b[d]) * x[t, d]
    b[d] = old[d] + (x[(count + at[t]) % T, d] ?? 0)
    b[d] = max(e: tanh(b[e] * a[e])) + b[d] / 4
    count = count + 1
  }
  scan t < T reverse {
    a[d] = tanh(a[d] * b[d] + sum(u < t: x[u, d]) / T)
    y[t, d] = a[d] * a[d]
  }
  last[d] = a[d] * b[d]
}

kernel running_sum[T, D](in x: f32[T, D], out y: f32[T, D]) {
  carry s[d < D] = 0
  scan t < T {
    s[d] = s[d] + x[t, d]
    y[t, d] = s[d]
  }
}
