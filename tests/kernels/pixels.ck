kernel gray[N](in p: u8[N, 3], out q: u8[N]) { q[i] = (77 * p[i, 0] + 150 * p[i, 1] + 29 * p[i, 2] + 128) >> 8 }

kernel blend[N](in a, b, alpha: u8[N], out q: u8[N]) { q[i] = (a[i] * alpha[i] + b[i] * (255 - alpha[i])) // 255 }

kernel signed[N](in a: i8[N], in b: u8[N], out low: i8[N], out high: u16[N], out chosen: i16[N]) {
  low[i] = ((a[i] * b[i]) >> 6) + abs(a[i])
  high[i] = (b[i] << 8) - max(a[i], -b[i])
  chosen[i] = a[i] * 100 <= b[i] * 70 ? a[i] * 256 : (-b[i] ^ a[i])
}

kernel divided[N](in x: i16[N], out quotient, rest: i32[N]) {
  quotient[i] = x[i] // 7 + x[i] * 1000 // 641
  rest[i] = x[i] % 10 + (x[i] + 32768) % 255
}

kernel cross[N](in a, b: f32[N, 3], out c: f32[N, 3]) {
  c[n, i] = a[n, (i + 1) % 3] * b[n, (i + 2) % 3] - a[n, (i + 2) % 3] * b[n, (i + 1) % 3]
}

kernel fives[N](in x: i32[N, 5], out y: i32[N, 5]) { y[n, i] = x[n, 4 - i] ^ x[n, 0] }

kernel reversed[N](in x: i16[N], out y: i16[N]) { y[i] = x[N - 1 - i] }

kernel over_rgb[N](in over: u8[N, 4], in under: u8[N, 3], out q: u8[N, 3]) {
  q[i, c] = (over[i, c] * over[i, 3] + under[i, c] * (255 - over[i, 3])) >> 8
}

kernel lengths[N](in p: f32[N, 4], out y: f32[N]) { y[i] = p[i, 0] * p[i, 0] + p[i, 2] * p[i, 2] }

kernel rgb_edges[H, W](in p: u8[H, W, 3], out q: u8[H, W, 3]) {
  q[y, x, c] = (p[y, max(x - 2, 0), c] + p[y, min(max(x + 2, 0), W - 1), c] + 2 * p[y, (x - 1) % W, c]) >> 2
}

kernel wrapped[N, G](in at: i32[N], in g: u8[G], out y: i32[N]) { y[i] = at[i] % G }
