# The built-in maths. The compiler expands a built-in `f` to `vector_f` on lanes, and to `library_f` or the C
# library's own `f` elsewhere. The numbers here are for f32, and prelude_f64.ck replaces what f64 cannot share.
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

fn with_sign_of(x, magnitude) = f32_from_bits(f32_bits(magnitude) | (f32_bits(x) & 0x80000000))

# ---- Exponentials

# exp(x) = 2^n exp(r), with r = x - n ln 2. The lower clamp is far enough out to give 0 rather than a subnormal.
# Fit: exp(r) on |r| <= 0.3467, 1.07 ULP.
fn exp_near_zero(r) = degree5(r, 1, 0.99999946, 0.49999145, 0.16668174, 0.041898537, 0.008262643)
fn exp_split(x, n) = scale(exp_near_zero(minus_ln2_times(x, n)), n)
fn exp_clamped(x) = exp_split(x, biased(x, 0x1.8p23) - 0x1.8p23)
fn vector_exp(x) = exp_clamped(min(max(x, -150), 89))

# The same bits for x <= 0, where one power of two serves: it is made 2^101 too large, so that it is always normal.
fn drop_split(x, z) = exp_near_zero(minus_ln2_times(x, z - (0x1.8p23 + 228))) * power_from_low_bits(z) * 0x1p-101
fn drop_clamped(x) = drop_split(x, biased(x, 0x1.8p23 + 228))
fn vector_exp_of_drop(x) = drop_clamped(max(x, -150))

# Fit: 2^r on |r| <= 0.5, 1.06 ULP.
fn exp2_near_zero(r) = degree5(r, 1, 0.6931468, 0.24022238, 0.05550896, 0.009671721, 0.0013224551)
fn exp2_clamped(x) = scale(exp2_near_zero(x - round(x)), round(x))
fn vector_exp2(x) = exp2_clamped(min(max(x, -200), 129))

# expm1(x) / 2 = h expm1(r) + h - 1/2, with h = 2^(n - 1): halved because n may be 128. 1/2 - h is negated to keep -0.
# Fit: expm1(r) on |r| <= 0.3467, relative error 0.23 * 2^-24.
fn expm1_ratio(r) = degree5(r, 1, 0.49999997, 0.16666546, 0.041667435, 0.00836626, 0.0013870663)
fn half_expm1_joined(r, h) = fma(r * expm1_ratio(r), h, -(0.5 - h))
fn half_expm1_split(x, z) = half_expm1_joined(minus_ln2_times(x, z - (0x1.8p23 + 126)), power_from_low_bits(z))
fn half_expm1(x) = half_expm1_split(x, biased(x, 0x1.8p23 + 126))
fn vector_expm1(x) = 2 * half_expm1(min(max(x, -20), 89))

# tanh(x) = expm1(2x) / (expm1(2x) + 2).
fn tanh_from(half) = half / (half + 1)
fn vector_tanh(x) = tanh_from(half_expm1(2 * min(max(x, -10), 10)))

# With |x| = n ln 2 + r, sinh and cosh follow from the rules for a sum, which need no division. Those of n ln 2 are
# h - l and h + l, with h = 2^(n - 1) and l = 2^(-n - 1), whose exponent field wraps past n = 126, hence the `max`.
# Only n is clamped, at 128, so r reaches ln 2 before the result overflows.
# Fits on |r| <= 0.7: sinh(r), relative error 0.03 * 2^-24, and cosh(r), 0.21 * 2^-24.
fn sinh_near_zero(r) = fma(r * (r * r), degree2(r * r, 0.16666673, 0.008332551, 0.0002010928), r)
fn cosh_excess(r) = r * r * degree2(r * r, 0.50000054, 0.041659955, 0.0014124993)
fn hyperbolic_joined(r, h, l) = fma(h + l, sinh_near_zero(r), fma(h - l, cosh_excess(r), h - l))
fn opposite_half(h) = max(f32_from_bits(0x7e000000 - f32_bits(h)), 0)
fn hyperbolic_split(a, z, sign) =
  hyperbolic_joined(minus_ln2_times(a, z - (0x1.8p23 + 126)), power_from_low_bits(z),
                    sign * opposite_half(power_from_low_bits(z)))
fn hyperbolic(a, sign) = hyperbolic_split(a, biased(min(a, 89), 0x1.8p23 + 126), sign)
fn vector_sinh(x) = with_sign_of(x, hyperbolic(abs(x), 1))
fn vector_cosh(x) = hyperbolic(abs(x), -1)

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
fn vector_erf(x) = abs(x) >= 1 ? with_sign_of(x, 1 - exp2_clamped(log2_erfc(min(abs(x), 4)))) : erf_near_zero(x)

# erfc(a) = exp(-a^2) / (sqrt(pi) a + w), where w falls smoothly from 1 to 0 in q = a / (a + 2). The exponential would
# magnify the rounding error of a^2 up to 100 times, so that goes into the reduced argument.
# Fit: the divisor for a in [0, 10.1], relative error 0.67 * 2^-24.
fn erfc_offset(q) =
  fma(q, degree8(q, -1.2881571, -0.19474256, 0.3464592, 0.43160203, -0.3709773, 1.0986705, -2.442091, 1.9455159,
                 -0.526069), 1)
fn erfc_joined(a, r, n) = scale(fma(r, expm1_ratio(r), 1) / fma(a, 1.7724539, erfc_offset(a / (a + 2))), n)
fn erfc_split(a, square, n) =
  erfc_joined(a, fma(n, -0.6931472, -square) - fma(n, -1.9046542e-9, fma(a, a, -square)), n)
fn erfc_clamped(a) = erfc_split(a, a * a, fma(a * a, -1.442695, 0x1.8p23) - 0x1.8p23)
fn erfc_reflected(x, tail) = x < 0 ? 2 - tail : tail
fn vector_erfc(x) = erfc_reflected(x, erfc_clamped(min(abs(x), 10.5)))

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

# log10(2) comes in two parts, so that a power of ten gives a whole number.
# Fit: log10(1 + f) on the same interval, relative error 0.76 * 2^-24.
fn log10_ratio(f) =
  degree8(f, 0.43429446, -0.21714723, 0.14477059, -0.10857976, 0.08659602, -0.07195484, 0.065742925, -0.06253728,
          0.035801522)
fn log10_split(k, f) = fma(k, 0.30103, fma(f, log10_ratio(f), k * -1.4320989e-8))
fn vector_log10(x) = logarithm(x, log10_split(exponent(x), mantissa(x) - 1))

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

# A constant less a third of the bits of |x| is r = |x|^(-1/3) to 3.5%. That is worked out as a real, in units of 256.
# With e = 1 - |x| r^3, a polynomial improves r, and a Newton step on y = x r^2 leaves the root of a cube exact. A small
# x is first scaled up, so that the step's residual is a normal number; the residual is negated to keep -0.
# Fit: (1 - e)^(-1/3) on |e| <= 0.103, relative error 47 * 2^-24.
fn inverse_cbrt_guess(x) =
  f32_from_bits(f32_bits(fma(f32_bits(x) & 0x7fffffff, -0.0013020834, 0x1p23 + 0x54a1f0)) << 8)
fn inverse_cbrt(a, r) = r * degree3(fma(-(a * r), r * r, 1), 1, 0.3333297, 0.22349726, 0.1744282)
fn cbrt_step(x, y, square) = fma(-fma(y * y, y, -x), square * 0.33333334, y)
fn cbrt_from(x, r) = cbrt_step(x, x * (r * r), r * r)
fn cbrt_scaled(x) = cbrt_from(x, inverse_cbrt(abs(x), inverse_cbrt_guess(x)))
fn cbrt_unscaled(x, root) = abs(x) < 1 ? root * 0x1p-20 : abs(x) == inf ? x : root
fn vector_cbrt(x) = cbrt_unscaled(x, cbrt_scaled(abs(x) < 1 ? x * 0x1p60 : x))

# The sides are measured in a power of two near the longer, which is clamped so that its reciprocal is normal too.
fn hypot_scaled(a, b) = sqrt(fma(a, a, b * b))
fn hypot_in_units(a, b, bits) =
  hypot_scaled(a * f32_from_bits(0x7f000000 - bits), b * f32_from_bits(0x7f000000 - bits)) * f32_from_bits(bits)
fn hypot_of_sides(a, b) =
  a == inf || b == inf ? inf : hypot_in_units(a, b, f32_bits(min(max(a + b, 0x1p-126), 0x1p126)) & 0x7f800000)
fn vector_hypot(x, y) = hypot_of_sides(abs(x), abs(y))

# ---- Sine, cosine and tangent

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

# tan(x) is tan(r) for an even n and -1 / tan(r) for an odd one, with r = x - n pi / 2, so a ratio of polynomials needs
# one division for both. z holds n / 2, and so n in its low bits. Adding 0 to the negative product keeps -0. For a
# huge x, Metal and ET-SoC have only sin and cos.
# Fit: tan(r) on |r| <= 0.83, past pi / 4 as n is inexact for a large x; relative error 0.48 * 2^-24.
fn tan_ratio(is_odd, above, below) = (is_odd ? -below : above) / (is_odd ? above : below)
fn tan_reduced(r, z) =
  tan_ratio((f32_bits(z) & 1) == 1, fma(r, fma(r * r, -0.09584413, 0), r), degree2(r * r, 1, -0.42917815, 0.00973157))
fn tan_split(x, z) = tan_reduced(minus_pi_times(x, z - 0x1.8p22), z)
fn vector_tan(x) = abs(x) > 0x1p20 ? sin(x) / cos(x) : tan_split(x, fma(x, 0.31830987, 0x1.8p22))

# ---- Their inverses

# Past 1/2, acos(a) = 2 asin(s), with s^2 = (1 - a) / 2, which is exact. `folded_asin` is asin(a) or asin(s).
# Fit: asin(s) on [0, 0.5], relative error 0.08 * 2^-24.
fn asin_near_zero(s, square) =
  fma(s * square, degree4(square, 0.16666752, 0.074953094, 0.04546915, 0.024184778, 0.042158306), s)
fn folded_asin(a) = asin_near_zero(a > 0.5 ? sqrt(fma(a, -0.5, 0.5)) : a, a > 0.5 ? fma(a, -0.5, 0.5) : a * a)
fn asin_unfolded(a, angle) = a > 0.5 ? fma(angle, -2, pi / 2) : angle
fn vector_asin(x) = with_sign_of(x, asin_unfolded(abs(x), folded_asin(abs(x))))
fn acos_unfolded(x, angle) = abs(x) > 0.5 ? fma(angle, 2, x < 0 ? pi : 0) : pi / 2 - angle
fn vector_acos(x) = acos_unfolded(x, with_sign_of(x, folded_asin(abs(x))))

# Past 1, atan(a) = pi / 2 - atan(1 / a). Fit: atan(t) on [0, 1], relative error 0.28 * 2^-24.
fn atan_near_zero(t) =
  fma(t * (t * t), degree7(t * t, -0.33333153, 0.19993769, -0.14211024, 0.10665893, -0.075519934, 0.043209426,
                           -0.01636652, 0.0029203598), t)
fn atan_unfolded(a, angle) = a > 1 ? pi / 2 - angle : angle
fn vector_atan(x) = with_sign_of(x, atan_unfolded(abs(x), atan_near_zero(abs(x) > 1 ? 1 / abs(x) : abs(x))))

# The angle is taken from the nearer axis. Equal sides are not divided, as they may be zeros or infinities. The sign bit
# of x, which tells -0 from 0, chooses between 0 and pi.
fn atan2_ratio(a, b) = a == b ? (a == 0 ? 0.0 : 1.0) : (a > b ? b : a) / (a > b ? a : b)
fn atan2_unfolded(is_steep, x, angle) = is_steep ? pi / 2 - angle : pi / 2 - with_sign_of(x, pi / 2) + angle
fn vector_atan2(y, x) =
  with_sign_of(y, atan2_unfolded(abs(y) > abs(x), x, with_sign_of(x, atan_near_zero(atan2_ratio(abs(y), abs(x))))))

# ---- Counts of bits, by adding neighbouring fields of 1, 2, 4 and more bits

fn pairs(x, ones) = x - ((x >> 1) & ones)
fn nibbles(x, twos) = (x & twos) + ((x >> 2) & twos)
fn folded(x, bits) = x + (x >> bits)
fn ones_of_8(x) = folded(nibbles(pairs(x, 0x55) & 0xff, 0x33), 4) & 15
fn ones_of_32(x) =
  folded(folded(folded(nibbles(pairs(x, 0x55555555) & 0xffffffff, 0x33333333), 4) & 0x0f0f0f0f, 8), 16) & 63
fn ones_of_64(x) =
  folded(folded(folded(folded(nibbles(pairs(x, 0x5555555555555555), 0x3333333333333333), 4) & 0x0f0f0f0f0f0f0f0f, 8), 16), 32) & 127

# ---- Over the C library: for targets without lanes, and `numerics strict`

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
