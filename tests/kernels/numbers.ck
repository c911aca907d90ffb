# The kernels of test_numbers.py.

type half = f16

kernel integers[N](in a, b: i64[N], out total, difference, product, quotient, rest, left, right: i64[N],
                   out both, either, least, greatest, magnitude, negative: i64[N]) {
  total[i] = a[i] + b[i]
  difference[i] = a[i] - b[i]
  product[i] = a[i] * b[i]
  quotient[i] = a[i] // b[i]
  rest[i] = a[i] % b[i]
  left[i] = a[i] << b[i]
  right[i] = a[i] >> b[i]
  both[i] = a[i] & b[i]
  either[i] = a[i] | b[i]
  least[i] = min(a[i], b[i])
  greatest[i] = max(a[i], b[i])
  magnitude[i] = abs(a[i])
  negative[i] = -a[i]
}
kernel constant_divisors[N](in a: i64[N], out y: i64[N], out z: i64[N]) {
  y[i] = a[i] // 8 + a[i] // -1 + a[i] // 0 + a[i] // -3
  z[i] = a[i] % 8 + a[i] % -1 + a[i] % 0 + a[i] % -3
}
kernel narrow_inputs[N](in a: i32[N], in b: u8[N], out y: i64[N], out ratio: f32[N]) {
  y[i] = a[i] * a[i] + (b[i] << 40) - b[i]
  ratio[i] = b[i] / 2
}
kernel saturate[N](in a: i64[N], out byte: i8[N], out octet: u8[N], out wide: i32[N]) {
  byte[i] = a[i]; octet[i] = a[i]; wide[i] = a[i];
}
kernel truncate[N](in x: f32[N], out y: i64[N], out z: i32[N]) { y[i] = int(x[i]) z[i] = int(x[i]) }
kernel compare[N](in a, b: f32[N], out y: i32[N], out least, greatest: f32[N]) {
  y[i] = (a[i] < b[i]) + 2 * (a[i] <= b[i]) + 4 * (a[i] == b[i]) + 8 * (a[i] != b[i]) + 16 * (a[i] >= b[i])
       + 32 * (a[i] > b[i]) + 64 * (a[i] && b[i]) + 128 * (a[i] || b[i]) + 256 * !a[i]
  least[i] = min(a[i], b[i])
  greatest[i] = max(a[i], b[i])
}
kernel syntax(out y: f64[10]) {
  y[i] = i == 0 ? 1 + 2 * 3 : i == 1 ? 7 - 2 - 1 : i == 2 ? -7 // 2 : i == 3 ? (1 || 0 && 0) : i == 4 ? 0x1.8p1
       : i == 5 ? 0xff : i == 6 ? .5e1 + 1. : i == 7 ? pi : i == 8 ? -inf : 24 / 4 / 4
}
kernel narrow[N](in x: f32[N], out a: f16[N], out b: bf16[N], out c, d, e: f32[N], out bits: i64[N]) {
  a[i] = x[i]
  b[i] = x[i]
  c[i] = f16(x[i])
  d[i] = bf16(x[i])
  e[i] = half(x[i])
  bits[i] = f16_bits(x[i])
}
kernel narrow_f64[N](in x: f64[N], out a: f16[N], out b, c: f64[N]) { a[i] = x[i] b[i] = f32(x[i]) c[i] = bf16(x[i]) }
kernel patterns[N](in a: f16[N], in bits: i64[N], out wide, from_half, from_single: f32[N], out back: i64[N]) {
  wide[i] = a[i]
  from_half[i] = f16_from_bits(i)
  from_single[i] = f32_from_bits(bits[i])
  back[i] = f32_bits(a[i])
}
kernel working_type[N](in x: f32[N], in unused: f64, out y: f32[N]) { y[i] = (x[i] + 0x1p-40) - x[i] }
kernel scalars(in a: f16, in b: i8, in c: u8, in d: i64, in e: f64, out y: f64) { y = a + b + c + d + e }
kernel reduce[N, D](in x: f32[N, D], out total, product, greatest, least: f32[N], out where: i64[N]) {
  total[n] = sum(d: x[n, d])
  product[n] = prod(d: x[n, d])
  greatest[n] = max(d: x[n, d])
  least[n] = min(d: x[n, d])
  where[n] = argmax(d: x[n, d])
}
kernel reduce_integers[D](in x: i64[D], out total, product, greatest, least, where: i64) {
  total = sum(d: x[d])
  product = prod(d: x[d])
  greatest = max(d: x[d])
  least = min(d: x[d])
  where = argmax(d: x[d])
}
kernel long_sum[N, D](in x: f32[D], out y: f32) { y = sum(n < N, d: x[d]) }
kernel strict_sum[N, D](in x, w: f32[N, D], in divisor: f32, out y: f32[N], out z: f32[N, D]) {
  numerics strict
  y[n] = sum(d: x[n, d] * w[n, d] * divisor)
  z[n, d] = (x[n, d] * w[n, d] + x[n, d]) / divisor / 3
}
kernel strict_library[N](in x: f32[N], out a, b, c: f32[N]) {
  numerics strict
  a[i] = exp(x[i])
  b[i] = log(x[i])
  c[i] = tanh(x[i])
}
