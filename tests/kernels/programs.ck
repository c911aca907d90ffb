# Calls, records, tables, ranges, several stores and the narrow types. test_programs.py has what each should give.

kernel product[M, N, K](in a: f32[M, K], in b: f32[K, N], out c: f32[M, N]) { c[m, n] = sum(k: a[m, k] * b[k, n]) }
kernel extremes[M, N](in x: f32[M, N], out low, high: f32[M]) {
  low[m] = min(n: x[m, n])
  high[m] = max(n: x[m, n])
}
kernel windows[N, K](in x: f32[N + K - 1], out y: f32[N]) { y[n] = sum(k < K: x[n + k]) }
kernel bump[N](in by: f32, inout x: f32[N]) { x[n] += by }
kernel bytes[N](in x: i8[N], out y: i8[N]) { y[n] = 2 * x[n] }

kernel calls[M, K](in x: f32[M, K], in w: f32[2, K, K], out y: f32[M, K], out high, near: f32[M]) {
  let hidden = product(x, w[0])
  y = product(hidden, w[1])
  _, high = extremes(y)
  let padded[i < M + 2] = high[i - 1] ?? 0
  near = windows(padded, K = 3)
  bump(near[0] ?? 0, high)
}

# Each step calls with its own part of `w`.
kernel layers[L, M, K](in x: f32[M, K], in w: f32[L, K, K], out y: f32[L, M, K]) {
  carry h[m, k] = x[m, k]
  scan l < L {
    h = product(h, w[l])
    y[l] = product(h, w[l])
  }
}

# The callee's types narrow what goes in and what comes out.
kernel narrowed[N](in x: i32[N], out y: i32[N]) {
  let doubled = bytes(x)
  y[n] = doubled[n] + 1000
}

const WIDTH = 4
const levels: i8[WIDTH] = [-3, -1, 1, 3]
const weights: f32[2, 2] = [0.5, 2, -1, 4]
record block { tag: u8, scale: f16, codes: u8[WIDTH], offset: i32 } # so its fields are not aligned

fn decoded(b, i) = b.scale * levels[(b.codes[i // 4] >> (2 * (i % 4))) & 3] + b.offset * weights[b.tag & 1, 1]
fn dot(a, b) = sum(i: a[i] * b[i])

kernel decode[N](in x: block[N], out y: f32[N, 4 * WIDTH]) { y[n, i] = decoded(x[n], i) }
kernel encode[N](in x: i32[N, WIDTH], out y: block[N]) {
  y[n].codes[i] = x[n, i]
  y[n].scale = 0.5 * x[n, 0]
  y[n].tag = n & 1
  y[n].offset = -70000 * x[n, 1]
}
kernel round_trip[N](in x: i32[N, WIDTH], out y: f32[N, 4 * WIDTH]) {
  let blocks = encode(x)
  y = decode(blocks)
}
kernel decoded_dot[N](in x: block[N], in v: f32[N * 16], out y: f32) { y = sum(k: decoded(x[k >> 4], k & 15) * v[k]) }
kernel gram[N, D](in x: f32[N, D], out y: f32[N, N]) { y[a, b] = dot(x[a], x[b]) }

kernel scatters[N, E, D](in id: i32[N], in x: f32[N, D], out total, top: f32[E, D], out parts: f32[2, E]) {
  total[e, d] = 0
  total[id[n], d] += x[n, d]
  top[e, d] = -9
  top[id[n], d] max= x[n, d]
  parts[0, e] = sum(d: total[e, d])
  parts[1, e] = 1
  parts[1, e] min= parts[0, e]
}
kernel scatters_backward = grad(scatters, x)

kernel ranges[N](in u: f32[N + 2], out second, rest: f32[N]) {
  second[i] = u[i] - 2 * u[i + 1] + u[i + 2]
  rest[i] = sum(j in i + 1..N + 2: u[j])
}
kernel ranges_backward = grad(ranges, u)

kernel integers[N](
  in  a: i16[N], in b: u16[N], in c: u32[N], in flag: bool[N],
  out added: i16[N], out mixed: u16[N], out flipped: u32[N], out chosen: bool[N], out ones: i32[N],
) {
  added[n] = a[n] + b[n]
  mixed[n] = a[n] ^ b[n]
  flipped[n] = ~c[n] & 0xffffffff
  chosen[n] = a[n] & 256
  ones[n] = popcount(c[n]) + flag[n]
}

kernel rounding[N](in x, s: f32[N], out up, cut, sided, held: f32[N]) {
  up[n] = ceil(x[n])
  cut[n] = trunc(x[n])
  sided[n] = copysign(x[n], s[n])
  held[n] = detach(x[n]) * x[n]
}
kernel rounding_backward = grad(rounding, x)
