# The built-in maths. The compiler expands a built-in `f` to `vector_f` in f32 lanes, and to `library_f` or the C
# library's own `f` elsewhere.
#
# This is exact code: each operation is done as written and only `fma` fuses. Here `exp`, `sin` and the like are the
# C library's, and a `?:` runs an arm that calls one only if some lane needs it. `scale(x, n)` is x * 2^n, for a whole
# n in [-250, 250]. A function's later parameters often stand in for local variables.
#
# Every result is within 4 ULP. Each polynomial is a minimax fit whose coefficients were rounded to f32 one at a
# time, lowest first, refitting the rest; its comment gives the interval and the error before any rounding in use.

# ---- Shared steps

# Horner's rule, constant term first.
fn degree1(x, a, b) = fma(x, b, a)
fn degree2(x, a, b, c) = fma(x, degree1(x, b, c), a)
fn degree3(x, a, b, c, d) = fma(x, degree2(x, b, c, d), a)
fn degree4(x, a, b, c, d, e) = fma(x, degree3(x, b, c, d, e), a)
fn degree5(x, a, b, c, d, e, f) = fma(x, degree4(x, b, c, d, e, f), a)
fn degree6(x, a, b, c, d, e, f, g) = fma(x, degree5(x, b, c, d, e, f, g), a)
fn degree7(x, a, b, c, d, e, f, g, h) = fma(x, degree6(x, b, c, d, e, f, g, h), a)
fn degree8(x, a, b, c, d, e, f, g, h, i) = fma(x, degree7(x, b, c, d, e, f, g, h, i), a)

# Adding 0x1.8p23 rounds to a whole number n and leaves n in the low bits. `biased` holds n = round(x / ln 2) so,
# plus a bias that lets one shift turn those bits into a power of two.
fn biased(x, magic) = fma(x, 1.442695, magic)
fn power_from_low_bits(z) = f32_from_bits(f32_bits(z) << 23)

# x - n ln 2. The first step is exact, and both parts of ln 2 are positive so that -0 survives.
fn minus_ln2_times(x, n) = fma(-n, 5.7699989e-8, fma(-n, 0x1.62e42ep-1, x))

# ---- Exponentials

# exp(x) = 2^n exp(r), with r = x - n ln 2. The lower clamp is far enough out to give 0 rather than a subnormal.
# Fit: exp(r) on |r| <= 0.3467, 1.07 ULP.
fn exp_near_zero(r) = degree5(r, 1, 0.99999946, 0.49999145, 0.16668174, 0.041898537, 0.008262643)
fn exp_split(x, n) = scale(exp_near_zero(minus_ln2_times(x, n)), n)
fn exp_clamped(x) = exp_split(x, biased(x, 0x1.8p23) - 0x1.8p23)
fn vector_exp(x) = exp_clamped(min(max(x, -150), 89))

# Fit: 2^r on |r| <= 0.5, 1.06 ULP.
fn exp2_near_zero(r) = degree5(r, 1, 0.6931468, 0.24022238, 0.05550896, 0.009671721, 0.0013224551)
fn exp2_clamped(x) = scale(exp2_near_zero(x - round(x)), round(x))
fn vector_exp2(x) = exp2_clamped(min(max(x, -200), 129))

# expm1(x) / 2 = h expm1(r) + h - 1/2, with h = 2^(n - 1): halved because n may be 128. 1/2 - h is negated to keep -0.
# Fit: expm1(r) on |r| <= 0.3467, relative error 0.23 * 2^-24.
fn expm1_near_zero(r) = r * degree5(r, 1, 0.49999997, 0.16666546, 0.041667435, 0.00836626, 0.0013870663)
fn half_expm1_joined(r, h) = fma(expm1_near_zero(r), h, -(0.5 - h))
fn half_expm1_split(x, z) = half_expm1_joined(minus_ln2_times(x, z - (0x1.8p23 + 126)), power_from_low_bits(z))
fn half_expm1(x) = half_expm1_split(x, biased(x, 0x1.8p23 + 126))
fn vector_expm1(x) = 2 * half_expm1(min(max(x, -20), 89))

# tanh(x) = expm1(2x) / (expm1(2x) + 2).
fn tanh_from(half) = half / (half + 1)
fn vector_tanh(x) = tanh_from(half_expm1(2 * min(max(x, -10), 10)))

# ---- Gates

# (exp(-r) - 1) / r, which spares the gates a negation. Fit: exp(-r) on |r| <= 0.3467, relative error 1.55 * 2^-24.
fn decay_slope(r) = degree4(r, -0.9999997, 0.4999915, -0.16667648, 0.041897874, -0.008289736)

# decay(x) = exp(-|x|) needs only one clamp, and a backward pass computes it once for sigmoid and softplus.
fn decay_near_zero(r) = fma(r, decay_slope(r), 1)
fn decay_split(a, minus_n) = scale(decay_near_zero(fma(minus_n, -1.9046542e-9, fma(minus_n, 0.6931472, a))), minus_n)
fn decay_clamped(a) = decay_split(a, fma(a, -1.442695, 0x1.8p23) - 0x1.8p23)
fn decay(x) = decay_clamped(min(abs(x), 150))

fn vector_sigmoid(x) = (x < 0 ? decay(x) : 1) / (1 + decay(x))

# softplus(x) = max(x, 0) + log1p(decay(x)). Fit: log1p(e) on [0, 1], relative error 0.56 * 2^-24.
fn log1p_ratio(e) =
  degree8(e, 1, -0.49999648, 0.3332133, -0.24857217, 0.19153848, -0.13754188, 0.07920883, -0.0300683, 0.0053654225)
fn vector_softplus(x) = fma(decay(x), log1p_ratio(decay(x)), max(x, 0))

# silu(x) = x / (t + exp(-r)) * t, with t = 2^n: exp(-x) itself would overflow while silu(x) is still normal. t is made
# 2^16 too large, so that its exponent field is valid down to n = -142, and is 0 at the lower clamp, where n = -143.
fn silu_joined(x, r, t) = x / fma(r, decay_slope(r), 1 + t) * t
fn silu_split(x, clamped, z) =
  silu_joined(x, minus_ln2_times(clamped, z - (0x1.8p23 + 143)), power_from_low_bits(z) * 0x1p-16)
fn silu_clamped(x) = silu_split(x, min(x, 40), biased(min(x, 40), 0x1.8p23 + 143))
fn vector_silu(x) = silu_clamped(max(x, -99))

# gelu(x) = max(x, 0) - a P(a), with a = |x| and P the normal distribution's upper tail, so nothing cancels for x < 0.
# Fit: log2 P(a) on [0, 13.2], to the tighter of 1.54 ULP of x and 0.16% of the result.
fn log2_normal_tail(a) =
  fma(a, fma(a, degree8(a, -0.45910904, -0.05283386, 0.0075665144, -0.0005092595, -4.531121e-5, 1.4080444e-5,
                        -1.3804704e-6, 6.403916e-8, -1.1763033e-9), -1.1511142), -1)
fn gelu_clamped(x, a) = fma(-a, exp2_clamped(log2_normal_tail(a)), max(x, 0))
fn vector_gelu(x) = gelu_clamped(x, min(abs(x), 15))

# ---- The error function

# Below 1, an odd polynomial. Fit: erf(x) on [0, 1], 0.9 ULP.
fn erf_near_zero(x) = x * degree5(x * x, 1.1283791, -0.37612206, 0.11279049, -0.026676157, 0.004874453, -0.0005450641)

# From 1 on, 1 - erfc(a). Fit: log2 erfc(a) on [1, 4], 0.26 ULP of erf.
fn log2_erfc(a) = degree5(a, -0.0038544906, -1.6121228, -0.9442283, -0.1278718, 0.021320205, -0.0016596913)
fn with_sign_of(x, magnitude) = f32_from_bits(f32_bits(magnitude) | (f32_bits(x) & 0x80000000))
fn vector_erf(x) = abs(x) >= 1 ? with_sign_of(x, 1 - exp2_clamped(log2_erfc(min(abs(x), 4)))) : erf_near_zero(x)

# ---- Logarithms

# x = 2^k m, with m in [sqrt(1/2), sqrt(2)). The offset carries into the exponent field just where m would reach
# sqrt(2); 0x3f3504f3 is sqrt(1/2), and the two constants add up to the bits of 1.
fn offset_bits(x) = (f32_bits(x) & 0x7fffffff) + 0x004afb0d
fn normal_bits(x) = offset_bits(x < 0x1p-126 ? x * 0x1p23 : x)
fn exponent(x) = (normal_bits(x) >> 23) - (x < 0x1p-126 ? 150.0 : 127.0)
fn mantissa(x) = f32_from_bits((normal_bits(x) & 0x007fffff) + 0x3f3504f3)

# `ordinary` where x is positive and finite, and otherwise what every logarithm gives.
fn logarithm(x, ordinary) = x > 0 ? (x == inf ? x : ordinary) : x == 0 ? -inf : f32_from_bits(0x7fc00000)

# Fit: log1p(f) on [sqrt(1/2) - 1, sqrt(2) - 1], 0.38 ULP.
fn log1p_curve(f) =
  degree7(f, -0.49999985, 0.33333874, -0.25002137, 0.19965406, -0.1656545, 0.14880636, -0.14321277, 0.088448286)
fn log1p_near_zero(f) = fma(f * log1p_curve(f), f, f)
fn vector_log(x) = logarithm(x, fma(exponent(x), 0.6931472, log1p_near_zero(mantissa(x) - 1)))

# Fit: log2(1 + f) on the same interval, 0.39 ULP.
fn log2_ratio(f) =
  degree8(f, 1.442695, -0.7213474, 0.48090914, -0.36070257, 0.28793857, -0.23895273, 0.21561515, -0.20728816,
          0.12602307)
fn vector_log2(x) = logarithm(x, fma(mantissa(x) - 1, log2_ratio(mantissa(x) - 1), exponent(x)))

# The rounded 1 + x gives only k: m - 1 = x / 2^k - (1 - 1 / 2^k) loses none of x. At k = 128 the exponent field of
# 1 / 2^k wraps to give -inf, hence the `max`. -k is negated to keep -0.
fn over_power(x, bits) = f32_from_bits(f32_bits(x) + 0x3f800000 - (bits & 0x7f800000))
fn log1p_split(x, bits) =
  fma(-(127.0 - (bits >> 23)), 0.6931472, log1p_near_zero(over_power(x, bits) - (1 - max(over_power(1.0, bits), 0))))
fn vector_log1p(x) = logarithm(1 + x, log1p_split(x, offset_bits(1 + x)))

# ---- Powers

# pow(x, y) = 2^(y log2 x). An exponent near 128 magnifies the logarithm's error 88 times, so that is carried as a sum
# of two numbers: log2 x = k + (2 / ln 2) atanh(s), with s = f / (2 + f) and f = m - 1. `s_low` is the rounding error
# of s, `head` the terms up to the linear one, and `rest` all that is too small for its own rounding to matter.
# Fit: (2 / ln 2)(atanh(s) - s) on |s| <= 0.1716, error 0.02 * 2^-24 of the result of pow.
fn atanh_curve(s) = degree3(s * s, 0.9617967, 0.5770788, 0.41192725, 0.3364908)

# Fit: 2^r on |r| <= 0.5, 0.04 ULP. Once n is clamped r may be huge, and clamping that too leaves 0 or inf.
fn exp2_precise(r) = degree6(r, 1, 0.6931472, 0.24022646, 0.055503596, 0.009618652, 0.0013390981, 0.00015291998)
fn pow_split(y, high, low, n) = scale(exp2_precise(min(max(fma(y, low, fma(y, high, -n)), -1), 1)), n)
fn pow_sum(y, s, head, rest, high) =
  pow_split(y, high, fma(s * s * s, atanh_curve(s), head - high) + rest, round(min(max(y * high, -200), 200)))
fn pow_head(y, k, s, s_low, head) =
  pow_sum(y, s, head, fma(s_low, fma(s * s, 2.88539, 2.88539), fma(s, 3.851926e-8, fma(s, 2.88539, k - head))),
          fma(s * s * s, atanh_curve(s), head))
fn pow_quotient(y, k, f, inverse, s) = pow_head(y, k, s, fma(-s, f, fma(s, -2, f)) * inverse, fma(s, 2.88539, k))
fn pow_reduced(y, k, f) = pow_quotient(y, k, f, 1 / (2 + f), f * (1 / (2 + f)))
fn vector_pow(x, y) = x > 0 && x < inf && abs(y) < inf ? pow_reduced(y, exponent(x), mantissa(x) - 1) : pow(x, y)

# ---- Sine and cosine

# sin(x) = (-1)^n sin(x - n pi), and cos(x) = (-1)^n sin(x - (n - 1/2) pi). Three parts of pi serve up to 2^20; they
# are positive so that -0 survives. z holds n in its low bits, and adding the lowest to the sign bit flips that.
fn minus_pi_times(x, n) = fma(-n, 0x1.84698ap-47, fma(-n, 0x1.4442d0p-23, fma(-n, 0x1.921fb4p+1, x)))
fn negated_if_odd(x, z) = f32_from_bits(f32_bits(x) + (f32_bits(z) << 31))

# Fit: sin(r) on |r| <= 1.67, past pi / 2 as n is inexact for a large x; relative error 0.2 * 2^-24. The last
# coefficient was then lowered until no result exceeds 1, which adds 0.35 * 2^-24.
fn sin_near_zero(r) = r * degree4(r * r, 1, -0.16666655, 0.008332951, -0.00019801037, 2.5865002e-6)
fn sin_split(x, z) = negated_if_odd(sin_near_zero(minus_pi_times(x, z - 0x1.8p23)), z)
fn cos_split(x, z) = negated_if_odd(sin_near_zero(minus_pi_times(x, z - 0x1.8p23 - 0.5)), z)
fn vector_sin(x) = abs(x) > 0x1p20 ? sin(x) : sin_split(x, fma(x, 0.31830987, 0x1.8p23))
fn vector_cos(x) = abs(x) > 0x1p20 ? cos(x) : cos_split(x, fma(x, 0.31830987, 0.5) + 0x1.8p23)

# ---- Counts of bits, by adding neighbouring fields of 1, 2, 4 and more bits

fn pairs(x, ones) = x - ((x >> 1) & ones)
fn nibbles(x, twos) = (x & twos) + ((x >> 2) & twos)
fn folded(x, bits) = x + (x >> bits)
fn ones_of_8(x) = folded(nibbles(pairs(x, 0x55) & 0xff, 0x33), 4) & 15
fn ones_of_32(x) =
  folded(folded(folded(nibbles(pairs(x, 0x55555555) & 0xffffffff, 0x33333333), 4) & 0x0f0f0f0f, 8), 16) & 63
fn ones_of_64(x) =
  folded(folded(folded(folded(nibbles(pairs(x, 0x5555555555555555), 0x3333333333333333), 4) & 0x0f0f0f0f0f0f0f0f, 8), 16), 32) & 127

# ---- Over the C library: for scalars, f64 and `numerics strict`

fn library_sigmoid(x) = 1 / (1 + exp(-x))

# Below -88, exp(-x) overflows f32 and 1 + exp(x) is 1 in either type. exp(x) is applied in two halves as it may be
# subnormal where the result is not. The clamps here and in gelu keep -inf from meeting 0.
fn library_silu(x) = x < -88 ? max(x, -2000) * exp(0.5 * x) * exp(0.5 * x) : x / (1 + exp(-x))
fn library_softplus(x) = max(x, 0) + log1p(exp(-abs(x)))
fn library_gelu(x) = 0.5 * max(x, -40) * (1 + erf(x * 0.70710678118654752))

# ---- For CUDA, whose `exp` is a few instructions and whose `log1p` is many

fn cuda_softplus(x) = fma(exp(-abs(x)), log1p_ratio(exp(-abs(x))), max(x, 0))

# ---- For ET-SoC, which has no library to take pow's special cases

fn pow_of_magnitude(x, y) =
  x == 1 ? 1 : x == 0 || x == inf || abs(y) == inf ? ((x > 1 ? y : -y) > 0 ? inf : 0)
             : pow_reduced(y, exponent(x), mantissa(x) - 1)
fn pow_signed(x, y, size) =
  floor(y) == y ? (floor(0.5 * y) == 0.5 * y ? size : with_sign_of(x, size))
                : x < 0 && x > -inf ? f32_from_bits(0x7fc00000) : size
fn et_pow(x, y) = y == 0 || x == 1 ? 1 : x != x || y != y ? x + y : pow_signed(x, y, pow_of_magnitude(abs(x), y))
