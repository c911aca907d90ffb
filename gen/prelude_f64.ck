# The built-in maths in f64 lanes. These functions take the place of their namesakes in prelude.ck, whose other
# functions then call them. So this holds what depends on the format, and a comment there explains each method.
#
# `scale(x, n)` takes a whole n in [-2000, 2000] here. A fit's error is relative to the result, in units of 2^-53, with
# the coefficients rounded to f64 one at a time, lowest first, refitting the rest.

# ---- Shared steps

fn biased(x, magic) = fma(x, 1.4426950408889634, magic)
fn power_from_low_bits(z) = f64_from_bits(f64_bits(z) << 52)
fn minus_ln2_times(x, n) = fma(-n, 2.3190468138462996e-17, fma(-n, 0.6931471805599453, x))
fn with_sign_of(x, magnitude) = f64_from_bits(f64_bits(magnitude) | (f64_bits(x) & (1 << 63)))

# 2^52 plus the high bits of a pattern, since AVX2 cannot convert 64-bit integers.
fn high_bits(bits, dropped) = f64_from_bits(shift_right_unsigned(bits, dropped) | f64_bits(0x1p52))

# ---- Exponentials

# Fit: expm1(r) on |r| <= 0.3466, 0.17. Adding 0 to the product keeps -0.
fn expm1_curve(r) =
  degree4(r, 0.5000000000000006, 0.1666666666666665, 0.04166666666657635, 0.008333333333360584,
          degree5(r, 0.0013888888931357305, 0.00019841269768820945, 2.4801505654391895e-5, 2.7557371073286523e-6,
                  2.762586976949681e-7, 2.5063449037275397e-8))
fn expm1_near_zero(r) = fma(r, fma(r, expm1_curve(r), 0), r)
fn exp_near_zero(r) = degree2(r, 1, 1, expm1_curve(r))
fn exp_clamped(x) = exp_split(x, biased(x, 0x1.8p52) - 0x1.8p52)
fn vector_exp(x) = exp_clamped(min(max(x, -800), 710))

# Fit: 2^r on |r| <= 0.5, 0.07.
fn exp2_near_zero(r) =
  degree5(r, 1, 0.6931471805599453, 0.24022650695910108, 0.05550410866482173, 0.009618129107601802,
          degree6(r, 0.0013333558146545698, 0.00015403530448626128, 1.5252733633315197e-5, 1.3215439098617234e-6,
                  1.0178160411691126e-7, 7.073178412464915e-9, 4.438801299283857e-10))
fn vector_exp2(x) = exp2_clamped(min(max(x, -1200), 1025))

fn half_expm1_joined(r, h) = fma(expm1_near_zero(r), h, -(0.5 - h))
fn half_expm1_split(x, z) = half_expm1_joined(minus_ln2_times(x, z - (0x1.8p52 + 1022)), power_from_low_bits(z))
fn half_expm1(x) = half_expm1_split(x, biased(x, 0x1.8p52 + 1022))
fn vector_expm1(x) = 2 * half_expm1(min(max(x, -40), 710))
fn vector_tanh(x) = tanh_from(half_expm1(2 * min(max(x, -20), 20)))

# Fits on |r| <= 0.7: sinh(r), 0.01, and cosh(r), 0.09.
fn sinh_near_zero(r) =
  fma(r * (r * r), degree5(r * r, 0.16666666666666657, 0.008333333333336987, 0.0001984126983647613,
                           2.755732211182271e-6, 2.505122989662238e-8, 1.6190325777672804e-10), r)
fn cosh_excess(r) =
  r * r * degree5(r * r, 0.4999999999999988, 0.04166666666671622, 0.001388888888223175, 2.4801591398487645e-5,
                  2.7556048020320655e-7, 2.1070287292097396e-9)
fn opposite_half(h) = max(f64_from_bits((2044 << 52) - f64_bits(h)), 0)
fn hyperbolic_split(a, z, sign) =
  hyperbolic_joined(minus_ln2_times(a, z - (0x1.8p52 + 1022)), power_from_low_bits(z),
                    sign * opposite_half(power_from_low_bits(z)))
fn hyperbolic(a, sign) = hyperbolic_split(a, biased(min(a, 710), 0x1.8p52 + 1022), sign)

# ---- The error function

# One formula serves every a = |x|, with no exponential. w(k) = k (1 - erfc(a)^(1/k)) is erf(a) at k = 1, and a step
# that halves k cannot pass its limit. w(4) is 2 a / sqrt(pi) plus a^2 times a ratio. Fit: erf(a) on [0, 6], 0.35.
fn erf_ratio(a) =
  degree4(a, 0.47746482927567707, 0.018338776843600763, 0.012025437769125366, -0.01994445692098117,
          degree5(a, 0.0032405609380870394, -0.000702207695738154, 0.0001149916060891218, -4.3107934416748905e-5,
                  4.8712509542224444e-6, -5.230141414874402e-7)) /
  degree5(a, 1, 0.1679447306673123, 0.2029854786944502, 0.000491720538633299, 0.020501367933710515,
          degree5(a, -0.0017387892203874083, 0.001224541033877047, -0.00012780710283304543, 3.9341526479946724e-5,
                  -2.8650386877660794e-6, 4.520204681321556e-7))
fn erf_step(w, k) = fma(w * (-0.5 / k), w, w)
fn erf_clamped(a) = erf_step(erf_step(fma(a, fma(a, erf_ratio(a), 0.1283791670955126), a), 4), 2)
fn vector_erf(x) = with_sign_of(x, erf_clamped(min(abs(x), 6)))

# The offset in the divisor is 1 less a times a ratio. Fit: the divisor for a in [0, 27.3], 0.03.
fn erfc_ratio(a) =
  degree4(a, 0.6440746838100031, 1.2529523648712384, 1.2109708718071968, 0.7474421944269838,
          degree5(a, 0.32155073796333367, 0.09955175343477186, 0.022167637441167287, 0.003433164455013365,
                  0.00033788554724285916, 1.632103195202698e-5)) /
  degree5(a, 1, 2.3695884157070646, 2.7801551553103128, 2.0890203635937326, 1.1033784774766036,
          degree5(a, 0.4262223225885826, 0.12181388217086099, 0.025472470843727942, 0.00374542623407094,
                  0.0003523496851973017, 1.6321031952111938e-5))
fn erfc_joined(a, r, n) = scale(exp_near_zero(r) / fma(a, 1.772453850905516, fma(-a, erfc_ratio(a), 1)), n)
fn erfc_split(a, square, n) =
  erfc_joined(a, fma(n, -0.6931471805599453, -square) - fma(n, 2.3190468138462996e-17, fma(a, a, -square)), n)
fn erfc_clamped(a) = erfc_split(a, a * a, biased(-(a * a), 0x1.8p52) - 0x1.8p52)
fn vector_erfc(x) = erfc_reflected(x, erfc_clamped(min(abs(x), 28)))

# ---- Gates

fn decay_slope(r) = fma(r, expm1_curve(-r), -1)
fn decay(x) = exp_clamped(max(with_sign_of(-1.0, x), -800))

# Fit: log1p(e) on [0, 1], 0.02.
fn softplus_curve(z) =
  degree4(z, 0.6666666666666631, 0.4000000000015594, 0.28571428548005556, 0.2222222396106896,
          degree5(z, 0.18181744204388683, 0.1538655449428302, 0.1330103827983776, 0.12105624158638129,
                  0.08341913854572783, 0.17015581176005745))
fn softplus_tail(e, s) = log1p_joined(e, s, softplus_curve(s * s))
fn vector_softplus(x) = max(x, 0) + softplus_tail(decay(x), decay(x) / (2 + decay(x)))

# t is 0 at the lower clamp, where n = -1039.
fn silu_split(x, clamped, z) =
  silu_joined(x, minus_ln2_times(clamped, z - (0x1.8p52 + 1039)), power_from_low_bits(z) * 0x1p-16)
fn silu_clamped(x) = silu_split(x, min(x, 40), biased(min(x, 40), 0x1.8p52 + 1039))
fn vector_silu(x) = silu_clamped(max(x, -720))

fn gelu_joined(half, error_function) = fma(half, error_function, half)
fn vector_gelu(x) = gelu_joined(0.5 * max(x, -40), vector_erf(x * 0.7071067811865476))

# ---- Logarithms

# The sign bit is left in, as no result for a negative x comes from these.
fn offset_bits(x) = f64_bits(x) + (f64_bits(1.0) - f64_bits(0.7071067811865476))
fn normal_bits(x) = offset_bits(x < 0x1p-1022 ? x * 0x1p52 : x)
fn exponent(x) = high_bits(normal_bits(x), 52) - (x < 0x1p-1022 ? 0x1p52 + 1075 : 0x1p52 + 1023)
fn mantissa(x) = f64_from_bits((normal_bits(x) & ((1 << 52) - 1)) + f64_bits(0.7071067811865476))

# log1p(f) = 2 atanh(s) = 2 s + s^3 curve, with s = f / (2 + f). As 2 s = f - s f, the error of s hardly shows.
# Fit: log1p(f) on [sqrt(1/2) - 1, sqrt(2) - 1], 0.02.
fn log1p_joined(f, s, curve) = fma(-s, fma(-(s * s), curve, f), f)
fn log1p_quotient(f, s) =
  log1p_joined(f, s, degree6(s * s, 0.6666666666666734, 0.3999999999941669, 0.2857142874203944, 0.22222198600583637,
                             0.18183563261072566, 0.15314070066271654, 0.14795820795805734))
fn log1p_near_zero(f) = log1p_quotient(f, f / (2 + f))

# The mantissa is always finite, so the special results can ride on the exponent, beside the long chain.
fn special_exponent(x) = logarithm(x, exponent(x))
fn vector_log(x) = fma(special_exponent(x), 0.6931471805599453, log1p_near_zero(mantissa(x) - 1))
fn vector_log2(x) = fma(log1p_near_zero(mantissa(x) - 1), 1.4426950408889634, special_exponent(x))
fn vector_log10(x) =
  fma(special_exponent(x), 0.3010299956639812,
      fma(log1p_near_zero(mantissa(x) - 1), 0.4342944819032518, exponent(x) * -2.8037281277851704e-18))

fn over_power(x, bits) = f64_from_bits(f64_bits(x) + f64_bits(1.0) - (bits & f64_bits(inf)))
fn log1p_split(x, bits) =
  fma(-(0x1p52 + 1023 - high_bits(bits, 52)), 0.6931471805599453,
      log1p_near_zero(over_power(x, bits) - (1 - max(over_power(1.0, bits), 0))))

# ---- Powers

# pow(x, y) = exp(y log x), which magnifies the logarithm's error up to 745 times. So log x = k ln 2 + u + u^3 c, with
# u = f / (1 + f / 2), is carried as `high + low`, where `low` gathers the rounding errors of u, its cube, c and the
# sums. The first part of ln 2 is short, so that its product with k is exact.
# Fit: log1p(f) on the interval above, 0.06 after that magnification.
fn pow_curve(z) =
  degree6(z, 0.012500000000001538, 0.002232142856985313, 0.00043402778529110506, 8.877821462141429e-5,
          1.8782945723697766e-5, 4.04423118552254e-6, 1.009744197690801e-6)
fn product_error(a, b) = fma(a, b, -(a * b))
fn fma_error(a, b, larger) = fma(a, b, larger - fma(a, b, larger))

# Once the product is clamped its remainder may be huge, and clamping r too leaves 0 or inf.
fn pow_split(product, rest, n) =
  scale(exp_near_zero(min(max(fma(n, -0.6931471805599453, product) + fma(n, -2.3190468138462996e-17, rest), -1), 1)), n)
fn pow_product(y, high, low, product) =
  pow_split(product, fma(y, low, fma(y, high, -product)), biased(product, 0x1.8p52) - 0x1.8p52)
fn pow_sum(y, high, low) = pow_product(y, high, low, min(max(y * high, -800), 800))
fn pow_cube(y, u, z, c, head, rest) =
  pow_sum(y, fma(z * u, c, head),
          fma_error(z * u, c, head) + fma(z * u, fma_error(z, pow_curve(z), 1 / 12),
                                          fma(fma(product_error(u, u), u, product_error(z, u)), c, rest)))
fn pow_head(y, k, u, u_low, head) =
  pow_cube(y, u, u * u, fma(u * u, pow_curve(u * u), 1 / 12), head,
           fma(u_low, fma(u * u, 0.2563, 1), fma(k, 5.497923018708371e-14, fma(k, 0x1.62e42fefa38p-1, -head) + u)))
fn pow_quotient(y, k, f, inverse, u) =
  pow_head(y, k, u, fma(-u, 0.5 * f, f - u) * inverse, fma(k, 0x1.62e42fefa38p-1, u))
fn pow_reduced(y, k, f) = pow_quotient(y, k, f, 1 / fma(f, 0.5, 1), f * (1 / fma(f, 0.5, 1)))

# The guess comes from the high 32 bits. Fit: (1 - e)^(-1/3) on |e| <= 0.104, to 2^-31.
fn inverse_cbrt_guess(x) =
  f64_from_bits(f64_bits(fma(high_bits(f64_bits(abs(x)), 32), -1 / 3, 0x1p52 / 3 + 0x1p52 + 0x553ee8ab)) << 32)
fn inverse_cbrt(a, r) =
  r * degree6(fma(-(a * r), r * r, 1), 1, 0.33333334694328254, 0.22222225829699851, 0.17282922324720632,
              0.1440137932122643, 0.12675508066834204, 0.11339282691250012)

fn hypot_in_units(a, b, bits) =
  hypot_scaled(a * f64_from_bits((2046 << 52) - bits), b * f64_from_bits((2046 << 52) - bits)) * f64_from_bits(bits)
fn hypot_of_sides(a, b) =
  a == inf || b == inf ? inf : hypot_in_units(a, b, f64_bits(min(max(a + b, 0x1p-1022), 0x1p1022)) & f64_bits(inf))

# ---- Sine, cosine and tangent

# Three parts of pi serve up to 2^30.
fn minus_pi_times(x, n) = fma(-n, 0x1.c1cd129024e09p-106, fma(-n, 0x1.1a62633145c06p-53, fma(-n, pi, x)))
fn negated_if_odd(x, z) = f64_from_bits(f64_bits(x) + (f64_bits(z) << 63))

# Fit: sin(r) on |r| <= 1.571, 0.01. Rounding errors could take it past 1, hence the clamp.
fn sin_curve(z) =
  degree7(z, -0.16666666666666666, 0.008333333333333207, -0.00019841269841212476, 2.755731921156841e-6,
          -2.5052106904260266e-8, 1.6058940990429173e-10, -7.643018954404387e-13, 2.72141390277604e-15)
fn sin_near_zero(r) = min(max(fma(r, fma(r * r, sin_curve(r * r), 0), r), -1), 1)
fn sin_split(x, z) = negated_if_odd(sin_near_zero(minus_pi_times(x, z - 0x1.8p52)), z)
fn cos_split(x, z) = negated_if_odd(sin_near_zero(minus_pi_times(x, z - 0x1.8p52 - 0.5)), z)
fn vector_sin(x) = abs(x) > 0x1p30 ? sin(x) : sin_split(x, fma(x, 1 / pi, 0x1.8p52))
fn vector_cos(x) = abs(x) > 0x1p30 ? cos(x) : cos_split(x, fma(x, 1 / pi, 0.5) + 0x1.8p52)

# Fit: tan(r) on |r| <= 0.7855, 0.01.
fn tan_reduced(r, z) =
  tan_ratio((f64_bits(z) & 1) == 1,
            fma(r, degree3(r * r, 0, -0.13338302511443612, 0.003424829437171604, -1.7860669432301132e-5), r),
            degree4(r * r, 1, -0.46671635844776943, 0.025663615586427713, -0.00031180537345743486,
                    4.981406511995026e-7))
fn tan_split(x, z) = tan_reduced(minus_pi_times(x, z - 0x1.8p51), z)
fn vector_tan(x) = abs(x) > 0x1p30 ? tan(x) : tan_split(x, fma(x, 1 / pi, 0x1.8p51))

# ---- Their inverses

# Fit: asin(s) on [0, 0.5], 0.14.
fn asin_curve(z) =
  degree5(z, 0.16666666666665408, 0.07500000000337165, 0.044642856828232456, 0.030381959139532694, 0.022371758018485722,
          degree6(z, 0.01735970487286667, 0.013885237405616525, 0.012169182661148286, 0.006528158093390966,
                  0.0195276359640797, -0.01622309913791526, 0.03191138509990294))
fn asin_near_zero(s, square) = fma(s * square, asin_curve(square), s)

# Fit: atan(t) on [0, 1], 0.26. Two short chains wait less than one long one.
fn atan_even_terms(w) =
  degree4(w, -0.3333333333333186, -0.14285714271343272, -0.09090901238074214, -0.06665860529664766,
          degree5(w, -0.05239235902069761, -0.04092654791164605, -0.025827121109753628, -0.009184764111402094,
                  -0.0011641047037503727, -2.0259127129911386e-5))
fn atan_odd_terms(w) =
  degree8(w, 0.1999999999975522, 0.11111110678940343, 0.0769221295570185, 0.05877308575457438,
          0.04673957538027365, 0.03406807618943418, 0.01697833547344039, 0.003856075072940401, 0.0002230288913319524)
fn atan_curve(z) = fma(z, atan_odd_terms(z * z), atan_even_terms(z * z))
fn atan_near_zero(t) = fma(t * (t * t), atan_curve(t * t), t)
