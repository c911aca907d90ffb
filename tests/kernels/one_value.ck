# In each kernel a value is read at several places, and the results are exact only if it has the same bits at all.

kernel above_least[N, D](in x, w: f32[N, D], in s: f32, out y: f32[N, D]) {
  let z[n, d] = x[n, d] * s + w[n, d] * x[n, d]
  y[n, d] = min(z[n, d] - min(j: z[n, j]), 0)
}

kernel written_twice[N, D](in x, w: f32[N, D], in s: f32, out y: f32[N, D]) {
  y[n, d] = max(x[n, d] * s * 1e9 - max(j: x[n, j] * s * 1e9), 0)
}

kernel greatest_is_met[N, D](in x, w: f32[N, D], in s: f32, out y: f32[N, D]) {
  let z[n, d] = x[n, d] * w[n, d] + s
  y[n, d] = sum(j: z[n, j] == max(k: z[n, k])) == 0
}

kernel equal_products[N, D](in x, w: f32[N, D], in s: f32, out y: f32[N, D]) {
  y[n, d] = (x[n, d] * w[n, d] - w[n, d] * x[n, d]) + (x[n, d] * s + -s * x[n, d])
}

kernel antisymmetric[N, D](in x, w: f32[N, D], in s: f32, out y: f32[N, D]) {
  let cross[n, i, j] = x[n, i] * w[n, j] - x[n, j] * w[n, i]
  y[n, d] = cross[n, d, d] + max(j: abs(cross[n, d, j] + cross[n, j, d]))
}

kernel twin_sums[N, D](in x, w: f32[N, D], in s: f32, out y: f32[N, D]) {
  let first[n] = sum(j: x[n, j] * w[n, j])
  y[n, d] = first[n] - sum(k: x[n, k] * w[n, k])
}

kernel quotients[N, D](in x, w: f32[N, D], in s: f32, out y: f32[N, D]) {
  y[n, d] = max(x[n, d] / s - max(j: x[n, j] / s), 0) + (x[n, 0] / s - min(j: x[n, j * 0] / s + 0 * w[n, j]))
}

kernel alone_and_on_lanes[N, D](in x, w: f32[N, D], in s: f32, out y: f32[N, D]) {
  let first[n] = tanh(x[n, 0]) + exp(x[n, 0])
  let all[n, d] = tanh(x[n, d]) + exp(x[n, d])
  y[n, d] = d == 0 ? all[n, d] - first[n] : 0
}

kernel commuted[N, D](in x, w: f32[N, D], in s: f32, out y: f32[N, D]) {
  let top[n] = max(j: x[n, j] * s + w[n, j] * w[n, j] + s)
  y[n, d] = max(j: w[n, j] * w[n, j] + x[n, j] * s + s - top[n])
}

kernel opposite_in_a_longer_sum[N, D](in x, w: f32[N, D], in s: f32, out y: f32[N, D]) {
  y[n, d] = (x[n, d] - w[n, d]) * s + (w[n, d] - x[n, d]) * s + x[n, d] * 0
}

kernel diagonal[N, D](in x, w: f32[N, D], in s: f32, out y: f32[N, D]) {
  let square[n] = sum(j: x[n, j] * x[n, j])
  y[n, d] = min(m: abs(square[n] + square[m] - 2 * sum(j: x[n, j] * x[m, j])))
}

kernel at_the_winner[N, D](in x, w: f32[N, D], in s: f32, out y: f32[N, D]) {
  let score[n, m] = sum(j: x[n, j] * w[m, j])
  let best[n] = argmax(m: score[n, m])
  y[n, d] = max(m: score[n, m]) - sum(j: x[n, j] * (w[best[n], j] ?? 0))
}

kernel in_a_scan[N, D](in x, w: f32[N, D], in s: f32, out y: f32[N, D]) {
  carry top[n < N] = -inf
  scan t < N { top[n] = max(top[n], sum(j: x[n, j] * w[t, j])) }
  y[n, d] = max(m: sum(j: x[n, j] * w[m, j])) - top[n]
}

kernel under_an_extent_from_data[N, D](in x, w: f32[N, D], in s: f32, out y: f32[N, D]) {
  let top[n] = max(m < N + int(s * x[n, 0] / 99): sum(j: x[n, j] * (w[m, j] ?? 0)))
  y[n, d] = max(m: sum(j: x[n, j] * w[m, j]) - top[n])
}

# Each sum has its exponential taken out, to a temporary of its own.
kernel over_a_range[N, D](in x, w: f32[N, D], in s: f32, out y: f32[N, D]) {
  let z[n, m < N] = sum(j: w[m, j] * x[n, j] + exp(x[n, 0] * w[m, 0]))
  let least[n] = min(m in n..N: abs(sum(j: w[m, j] * x[n, j] + exp(x[n, 0] * w[m, 0])) - z[n, n]))
  y[n, d] = least[n]
}
