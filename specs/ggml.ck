# ggml's quantised blocks, byte for byte as a GGUF file holds them. A format is a `record`, and `FORMAT_value(block, i)`
# is the block's element i. `FORMAT_level` is the whole number that the scales multiply, for exact sums of integers.
# `FORMAT_dot(block, q)` is such a sum: the block's dot product with as many 8-bit integers.
import "linear.ck"

# Number i of those of `width` bits in `bytes`. They fill the lowest bits of `run` bytes, then the next bits of the
# same bytes, and move on to another run when those are full. Nearly every format packs its numbers this way.
fn bit_field(bytes, width, run, i) =
  (bytes[i // (run * 8 // width) * run + i % run] >> (i // run % (8 // width) * width)) & ((1 << width) - 1)

# The sum of group g, where each has `length` integers.
fn group_total(q, length, g) = sum(i < length: q[length * g + i])

# ---- Blocks of 32, with a scale `d`. The formats that end in 1 add `m`, and so need no offset in their levels.

record q4_0 { d: f16, qs: u8[16] }
fn q4_0_level(block, i) = q4_1_level(block, i) - 8
fn q4_0_value(block, i) = block.d * q4_0_level(block, i)
fn q4_0_dot(block, q) = block.d * sum(i < 32: q4_0_level(block, i) * q[i])

record q4_1 { d: f16, m: f16, qs: u8[16] }
fn q4_1_level(block, i) = bit_field(block.qs, 4, 16, i)
fn q4_1_value(block, i) = block.d * q4_1_level(block, i) + block.m
fn q4_1_dot(block, q) = block.d * sum(i < 32: q4_1_level(block, i) * q[i]) + block.m * group_total(q, 32, 0)

# `qh` has the fifth bits.
record q5_0 { d: f16, qh: u8[4], qs: u8[16] }
fn q5_0_level(block, i) = q5_1_level(block, i) - 16
fn q5_0_value(block, i) = block.d * q5_0_level(block, i)
fn q5_0_dot(block, q) = block.d * sum(i < 32: q5_0_level(block, i) * q[i])

record q5_1 { d: f16, m: f16, qh: u8[4], qs: u8[16] }
fn q5_1_level(block, i) = q4_1_level(block, i) + 16 * bit_field(block.qh, 1, 1, i)
fn q5_1_value(block, i) = block.d * q5_1_level(block, i) + block.m
fn q5_1_dot(block, q) = block.d * sum(i < 32: q5_1_level(block, i) * q[i]) + block.m * group_total(q, 32, 0)

record q8_0 { d: f16, qs: i8[32] }
fn q8_0_level(block, i) = block.qs[i]
fn q8_0_value(block, i) = block.d * q8_0_level(block, i)
fn q8_0_dot(block, q) = block.d * sum(i < 32: q8_0_level(block, i) * q[i])

# Four bits choose among levels that lie closer together near 0.
const iq4_levels: i8[16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
record iq4_nl { d: f16, qs: u8[16] }
fn iq4_nl_level(block, i) = iq4_levels[bit_field(block.qs, 4, 16, i)]
fn iq4_nl_value(block, i) = block.d * iq4_nl_level(block, i)
fn iq4_nl_dot(block, q) = block.d * sum(i < 32: iq4_nl_level(block, i) * q[i])

# Four-bit floats, doubled to make them whole, times 2^(e - 127).
const fp4_levels: i8[16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12]
record mxfp4 { e: u8, qs: u8[16] }
fn mxfp4_level(block, i) = fp4_levels[bit_field(block.qs, 4, 16, i)]
fn mxfp4_value(block, i) = ldexp(mxfp4_level(block, i), block.e - 128)
fn mxfp4_dot(block, q) = ldexp(1.0, block.e - 128) * sum(i < 32: mxfp4_level(block, i) * q[i])

# ---- Blocks of 256, in groups. Group g has a whole number `FORMAT_scale` that multiplies `d`, and may have another,
# `FORMAT_min`, that multiplies `dmin`.

# Groups of 16.
record q2_K { scales: u8[16], qs: u8[64], d: f16, dmin: f16 }
fn q2_K_scale(block, g) = block.scales[g] & 15
fn q2_K_min(block, g) = block.scales[g] >> 4
fn q2_K_level(block, i) = bit_field(block.qs, 2, 32, i)
fn q2_K_value(block, i) =
  block.d * q2_K_scale(block, i // 16) * q2_K_level(block, i) - block.dmin * q2_K_min(block, i // 16)
fn q2_K_dot(block, q) =
  block.d * sum(g < 16: q2_K_scale(block, g) * sum(i < 16: q2_K_level(block, 16 * g + i) * q[16 * g + i]))
  - block.dmin * sum(g < 16: q2_K_min(block, g) * group_total(q, 16, g))

# Groups of 16. ggml declares the two parts of the six-bit scales as one array.
record q3_K { hmask: u8[32], qs: u8[64], scales_l: u8[8], scales_h: u8[4], d: f16 }
fn q3_K_scale(block, g) = bit_field(block.scales_l, 4, 8, g) + 16 * bit_field(block.scales_h, 2, 4, g) - 32
fn q3_K_level(block, i) = q2_K_level(block, i) + 4 * bit_field(block.hmask, 1, 32, i) - 4
fn q3_K_value(block, i) = block.d * q3_K_scale(block, i // 16) * q3_K_level(block, i)
fn q3_K_dot(block, q) =
  block.d * sum(g < 16: q3_K_scale(block, g) * sum(i < 16: q3_K_level(block, 16 * g + i) * q[16 * g + i]))

# Groups of 32. The first four groups have six bits of a byte for a scale (row 0) or a minimum (row 1). The other four
# have the two bits left over, above a nibble from row 2.
record q4_K { d: f16, dmin: f16, scales: u8[3, 4], qs: u8[128] }
fn q4_K_factor(scales, row, g) =
  g < 4 ? scales[row, g % 4] & 63 : 16 * (scales[row, g % 4] >> 6) + ((scales[2, g % 4] >> (4 * row)) & 15)
fn q4_K_scale(block, g) = q4_K_factor(block.scales, 0, g)
fn q4_K_min(block, g) = q4_K_factor(block.scales, 1, g)
fn q4_K_scaled(block, g, level) = block.d * q4_K_scale(block, g) * level - block.dmin * q4_K_min(block, g)
fn q4_K_level(block, i) = bit_field(block.qs, 4, 32, i)
fn q4_K_value(block, i) = q4_K_scaled(block, i // 32, q4_K_level(block, i))
fn q4_K_dot(block, q) =
  block.d * sum(g < 8: q4_K_scale(block, g) * sum(i < 32: q4_K_level(block, 32 * g + i) * q[32 * g + i]))
  - block.dmin * sum(g < 8: q4_K_min(block, g) * group_total(q, 32, g))

# The same with fifth bits. A function takes any record that has the fields it reads, so q4_K's scales serve.
record q5_K { d: f16, dmin: f16, scales: u8[3, 4], qh: u8[32], qs: u8[128] }
fn q5_K_level(block, i) = q4_K_level(block, i) + 16 * bit_field(block.qh, 1, 32, i)
fn q5_K_value(block, i) = q4_K_scaled(block, i // 32, q5_K_level(block, i))
fn q5_K_dot(block, q) =
  block.d * sum(g < 8: q4_K_scale(block, g) * sum(i < 32: q5_K_level(block, 32 * g + i) * q[32 * g + i]))
  - block.dmin * sum(g < 8: q4_K_min(block, g) * group_total(q, 32, g))

# Groups of 16.
record q6_K { ql: u8[128], qh: u8[64], scales: i8[16], d: f16 }
fn q6_K_scale(block, g) = block.scales[g]
fn q6_K_level(block, i) = bit_field(block.ql, 4, 64, i) + 16 * bit_field(block.qh, 2, 32, i) - 32
fn q6_K_value(block, i) = block.d * q6_K_scale(block, i // 16) * q6_K_level(block, i)
fn q6_K_dot(block, q) =
  block.d * sum(g < 16: q6_K_scale(block, g) * sum(i < 16: q6_K_level(block, 16 * g + i) * q[16 * g + i]))

# Groups of 32, with iq4_nl's levels.
record iq4_xs { d: f16, scales_h: u8[2], scales_l: u8[4], qs: u8[128] }
fn iq4_xs_scale(block, g) = bit_field(block.scales_l, 4, 1, g) + 16 * bit_field(block.scales_h, 2, 1, g) - 32
fn iq4_xs_level(block, i) = iq4_nl_level(block, i)
fn iq4_xs_value(block, i) = block.d * iq4_xs_scale(block, i // 32) * iq4_xs_level(block, i)
fn iq4_xs_dot(block, q) =
  block.d * sum(g < 8: iq4_xs_scale(block, g) * sum(i < 32: iq4_xs_level(block, 32 * g + i) * q[32 * g + i]))

# ---- Blocks of 256, with one scale

# What ggml rounds activations to. `bsums` has the sum of each 16 levels.
record q8_K { d: f32, qs: i8[256], bsums: i16[16] }
fn q8_K_level(block, i) = q8_0_level(block, i)
fn q8_K_value(block, i) = q8_0_value(block, i)
fn q8_K_dot(block, q) = block.d * sum(i < 256: q8_K_level(block, i) * q[i])

# The levels -1, 0 and 1, in two bits each.
record tq2_0 { qs: u8[64], d: f16 }
fn tq2_0_level(block, i) = q2_K_level(block, i) - 1
fn tq2_0_value(block, i) = block.d * tq2_0_level(block, i)
fn tq2_0_dot(block, q) = block.d * sum(i < 256: tq2_0_level(block, i) * q[i])

# The same levels as digits in base 3. A byte is a fraction of 256, from which each product by 3 lifts one digit.
const powers_of_3: u8[5] = [1, 3, 9, 27, 81]
record tq1_0 { first: u8[32], second: u8[16], qh: u8[4], d: f16 }
fn ternary_digit(bytes, run, i) = (((bytes[i % run] * powers_of_3[i // run % 5]) & 255) * 3) >> 8
fn tq1_0_level(block, i) = (i < 160 ? ternary_digit(block.first, 32, i)
                          : i < 240 ? ternary_digit(block.second, 16, i - 160)
                          : ternary_digit(block.qh, 4, i - 240)) - 1
fn tq1_0_value(block, i) = block.d * tq1_0_level(block, i)
fn tq1_0_dot(block, q) = block.d * sum(i < 256: tq1_0_level(block, i) * q[i])

# ---- Blocks of other lengths

# 128 signs.
record q1_0 { d: f16, qs: u8[16] }
fn q1_0_level(block, i) = 2 * bit_field(block.qs, 1, 1, i) - 1
fn q1_0_value(block, i) = block.d * q1_0_level(block, i)
fn q1_0_dot(block, q) = block.d * sum(i < 128: q1_0_level(block, i) * q[i])

# 64 four-bit floats. Each 16 have a scale of 4 bits of exponent and 3 of fraction, whose code for NaN is read as 0.
record nvfp4 { d: u8[4], qs: u8[32] }
fn e4m3_magnitude(exponent, fraction) = ldexp(1.0, max(exponent, 1) - 10) * (exponent > 0 ? 8 + fraction : fraction)
fn nvfp4_step(code) = code == 127 ? 0 : e4m3_magnitude((code >> 3) & 15, code & 7) / 2
fn nvfp4_level(block, i) = fp4_levels[bit_field(block.qs, 4, 8, i)]
fn nvfp4_value(block, i) = nvfp4_step(block.d[i // 16]) * nvfp4_level(block, i)
fn nvfp4_dot(block, q) =
  sum(g < 4: nvfp4_step(block.d[g]) * sum(i < 16: nvfp4_level(block, 16 * g + i) * q[16 * g + i]))

# ---- Kernels

# linear.ck's quantise_q8, stored as blocks. An output's fields are stored one by one.
kernel quantise_q8_0[NB](in x: f32[NB, 32], out blocks: q8_0[NB]) {
  let level, scale = quantise_q8(x)
  blocks[b].d = scale[b]
  blocks[b].qs[i] = level[b, i]
}
