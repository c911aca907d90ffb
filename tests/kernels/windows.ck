# For test_windows.py: sums that are rewritten because they are short, or because few of their terms meet.

kernel box[N](in x: f32[N], out y: f32[N]) {
  y[i < N] = sum(j in max(i - 8, 0)..min(i + 9, N): x[j] ?? 0)
}

kernel trailing[N, K](in x: f32[N], out y: f32[N]) {
  y[i < N] = max(j in max(i - K, 0)..i + 1: x[j])
}

kernel life[H, W](in cell: u8[H, W], out next: u8[H, W]) {
  let around[y < H, x < W] = sum(i < 3, j < 3: cell[(y + i + H - 1) % H, (x + j + W - 1) % W]) - cell[y, x]
  next[y, x] = around[y, x] == 3 || (around[y, x] == 2 && cell[y, x] == 1)
}

kernel forces[N](in place: f32[N, 3], out force: f32[N, 3]) {
  let weight[i, j] = sum(c: (place[j, c] - place[i, c]) * (place[j, c] - place[i, c]))
  force[i, c] = sum(j: weight[i, j] * (place[j, c] - place[i, c]))
}

kernel divergence[E](in r, s, t: f32[E, 5, 5, 5], in d: f32[5, 5], out y: f32[E, 5, 5, 5]) {
  y[e, k, j, i] = sum(l: d[i, l] * r[e, k, j, l] + d[j, l] * s[e, k, l, i] - d[k, l] * t[e, l, j, i])
}

kernel add_rows[N, V, D](in row: i32[N], in x: f32[N, D], inout table: f32[V, D]) {
  table[row[n], d] += x[n, d]
}

kernel binned[N](in x: f32[N], inout count: i32[12]) {
  count[int(floor(x[i] * 1.5)) + 5] += 1
}

kernel blend[N](in over, under: u8[N, 4], out y: u8[N, 4]) {
  y[i, c] = (over[i, c] * over[i, 3] + under[i, c] * (255 - over[i, 3])) // 255
}

kernel mirrored[N](in x: i8[N, 3], out y: i8[N, 3]) {
  y[i, c] = c == 0 ? x[i, 2] : c == 1 ? -x[i, 1] : x[i, 0]
}

kernel swapped[N](in x: f32[N, 2], out y: f32[N, 2]) {
  y[i, c] = c == 0 ? x[i, 1] - x[i, 0] : x[i, 0]
}

kernel pairs[N, B](in p, q: i32[N], inout count: i32[B]) {
  count[(p[i] ^ q[j]) * 3 + 1] += p[i] - q[j]
}

kernel leading[N](in x: f32[N], out y: f32[N]) {
  y[i < N] = sum(j in i..min(i + 5, N): x[j] ?? 0)
}
