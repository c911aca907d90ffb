# Where stores, ranges, calls and records meet their limits.

kernel one_row[N](in x: f32[N], out y: f32[1, N]) { y[0, n] = x[n] * x[n] }
kernel one_row_backward = grad(one_row, x)

kernel between[N, R](in x: f32[N], in low, high: i64[R], out y: f32[R]) {
  y[r] = sum(j in low[r]..high[r]: x[j] ?? 100)
}

kernel both[N](in x: f32[N], out a, b: f32[N]) {
  a[n] = x[n]
  b[n] = 10 * x[n]
  a[n] += 1
}
kernel last_result[N](in x: f32[N], out y: f32[N]) { y, y = both(x) }

record pair { first: i16, second: f32 }
kernel swap[N](in x: pair[N] strided, out y: pair[N] strided) {
  y[n].first = int(x[n].second)
  y[n].second = x[n].first
}
