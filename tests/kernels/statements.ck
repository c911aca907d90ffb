# The kernels of test_statements.py.

type real = f32

kernel reverse[N](inout x: f32[N], out before, after: f32[N]) {
  before[i] = x[i]
  x[i] = x[N - 1 - i] + 1
  after[i] = x[i]
}
kernel flip[N](inout x: f32[N, N]) { x[i, j] = x[j, i] }
kernel put[N, M, V](in x: f32[N, M], in at: i64[N, M], inout last, total: f32[V]) {
  last[at[i, j]] = x[i, j]
  total[at[i, j]] += x[i, j]
}
kernel index_order[N, M](in x: f32[N, M], inout y: f32[N + M]) { y[j + i] = x[i, j] }
kernel part[N, K](inout x: f32[N], inout square: f32[N, N]) {
  x[k < K] = k
  square[i, i] += x[i]
}
kernel round_once[N](in at: i32[N], in step: i32[N], inout half: f16[2], inout byte: i8[2]) {
  half[at[i]] += 1
  byte[at[i]] += step[i]
}
kernel extents[N](in x: f32[N], in count: i32[N], out prefix, ragged: f32[N], out where: i32[N]) {
  prefix[i] = sum(j < i + 1: x[j])
  ragged[i] = sum(j < count[i]: x[j] ?? 100)
  where[i] = argmax(j < i: x[j])
}
kernel polynomial[N, M](in a: f32[(N + 1) * M], in b: f32[M + M * N], out y: f32) { y = sum(i: a[i] * b[i]) }
kernel fallback[N, M](in x: f32[N], in front: f32[M], out y: f32[N], out total: f32) {
  y[i] = front[i] ?? x[i - 5] ?? -x[i] * 2
  total = sum(i: front[i] ?? 0)
}
kernel each_dimension[N, M](in x: f32[N, M], in at: i64[N], out y: f32[N, M]) { y[i, j] = x[i, j + at[i]] ?? 9 }
kernel groups[H, G](in k: f32[G], in z: f32[2 * H], out y: f32[H]) {
  require G > 0 && H % G == 0
  y[h] = k[h // (H // G)] + z[2 * h + 1]
}
kernel scans[N, T](in x: f32[N, T], in start: f32[N], out y: f32[N, T], out last: f32[N]) {
  carry total[n] = start[n]
  scan t < T {
    total[n] = total[n] + x[n, t]
    let running[n, t] = total[n]
  }
  carry best[n < N] = -inf
  scan t < T reverse {
    best[n] = max(best[n], running[n, t])
    y[n, t] = best[n] - total[n]
  }
  last[n] = total[n]
}
kernel rotate[N, T](in x: f32[N], inout history: f32[T, N], out y: f32[N]) {
  carry state[i] = x[i]
  scan t < T {
    state[i] = state[(i + 1) % N] + history[t, i]
    history[t, i] = state[i]
  }
  y[i] = state[i]
}
kernel fibonacci[T](out y: i64[T], out halves: f32) {
  carry a = 0
  carry b = 1
  carry part = 1
  scan t < T {
    let next = a + b
    a = b
    b = next
    y[t] = a
    part = part / 2
  }
  halves = part
}

fn exp(x) = x + 1
fn twice(x) = exp(exp(x))
fn names(twice, x) = twice * x
kernel names[N](in pi, sum: f32[N], in inf: f32, out twice: f32[N]) {
  twice[scan_] = names(twice(pi[scan_]), inf) + sum(i: sum[i])
}
kernel tuned[N, D](in x: real[N, D], out y: real[N]) {
  specialize N = 1, 3
  specialize D = 16
  y[n] = sum(d: x[n, d]) + 1
}
kernel tuned_f16 = tuned(real = f16)
kernel tuned_i8 = tuned(real = i8)
kernel rank_eight[N](in x: f32[2, 1, 3, 1, 2, 2, 1, N], out y: f32[N, 1, 2, 2, 1, 3, 1, 2]) {
  y[h, g, f, e, d, c, b, a] = x[a, b, c, d, e, f, g, h]
}
