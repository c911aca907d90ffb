# Gates that give another implementation's results bit for bit, for checking a port of a model layer by layer.
# gates.ck explains the shapes and has the fast forms.
#
# `numerics strict` keeps every operation as written, adds sums in index order, and makes `exp`, `log` and `log1p`
# the C library's. The rest is to spell out what the other code does. That often differs between its vector loop (the
# body) and the scalar loop for what is left (the tail), so an element's position chooses its formula. The widths are
# those of AVX-512 builds unless a name says otherwise; every CPU target gives the same bits.

# `fn` defines a scalar function. This one asks whether element i of `count` falls in a whole group of `width`.
fn in_body(i, count, width) = i < count // width * width

# ---- ggml

# ggml's vector exponentials are 2^n times a polynomial of the remainder b = x - n ln 2. The AVX-512 one has the
# polynomial's constant 1 inside `linear`; the AVX2 one adds it while scaling, and so rounds differently.
fn nearest_power(x) = fma(x, 0x1.715476p+0, 0x1.8p23) - 0x1.8p23
fn remainder(x, n) = fma(-n, 0x1.7f7d1cp-20, fma(-n, 0x1.62e4p-1, x))
fn polynomial(b, linear) =
  fma(fma(fma(0x1.0e4020p-7, b, 0x1.573e2ep-5), b * b, fma(0x1.555e66p-3, b, 0x1.fffdb6p-2)), b * b, linear)
fn saturated(n, value) = abs(n) > 192 ? (n <= 0 ? 0 : inf) : value

fn scaled_avx512(b, n) = saturated(n, ldexp(polynomial(b, fma(0x1.ffffecp-1, b, 1)), int(n)))
fn ggml_exp_avx512(x) = scaled_avx512(remainder(x, nearest_power(x)), nearest_power(x))

# (1 + p) 2^n. Where 2^n is not a normal number, it is applied as two factors.
fn grown(p, power) = fma(p, power, power)
fn two_factors(p, n, last) = grown(p, ldexp(1.0, int(n) - last)) * ldexp(1.0, last)
fn scaled_avx2(p, n) = saturated(n, two_factors(p, n, abs(n) > 126 ? (n <= 0 ? -125 : 127) : 0))
fn reduced_avx2(b, n) = scaled_avx2(polynomial(b, 0x1.ffffecp-1 * b), n)
fn ggml_exp_avx2(x) = reduced_avx2(remainder(x, nearest_power(x)), nearest_power(x))

# ggml works a row at a time, so each row has its own tail.
kernel silu_ggml[N, D](in x: f32[N, D], out y: f32[N, D]) {
  numerics strict
  y[n, d] = x[n, d] / (1 + (in_body(d, D, 16) ? ggml_exp_avx512(0 - x[n, d]) : exp(-x[n, d])))
}

kernel silu_ggml_avx2[N, D](in x: f32[N, D], out y: f32[N, D]) {
  numerics strict
  y[n, d] = x[n, d] / (1 + (in_body(d, D, 8) ? ggml_exp_avx2(0 - x[n, d]) : exp(-x[n, d])))
}

# ggml's sigmoid has no vector body.
kernel sigmoid_ggml[N, D](in x: f32[N, D], out y: f32[N, D]) {
  numerics strict
  y[n, d] = 1 / (1 + exp(-x[n, d]))
}

# ---- Scalar C, built without fused multiply-adds

# Softplus as engines that follow llama.cpp write it: `log` rather than `log1p`, with a shortcut at each end.
fn llama_softplus(x) = x > 20 ? x : x < -20 ? exp(x) : log(1 + exp(x))

# The usual sigmoid of scalar code, whose exponential cannot overflow.
fn plain_sigmoid(x) = (x >= 0 ? 1 : exp(-abs(x))) / (1 + exp(-abs(x)))

kernel dt_gate_llama[N, D](in alpha: f32[N, D], in bias, a: f32[D], out gate: f32[N, D]) {
  numerics strict
  gate[n, d] = llama_softplus(alpha[n, d] + bias[d]) * a[d]
}

kernel dt_gate_expanded_llama[N, H, S](
  in  alpha: f32[N, H],
  in  bias: f32[H],
  in  a: f32[H, S],
  out gate: f32[N, H, S],
) {
  numerics strict
  gate[n, h, s] = llama_softplus(alpha[n, h] + bias[h]) * a[h, s]
}

# Both sums add one row after another, starting from 0.
kernel dt_gate_backward_llama[N, D](
  in  d_gate, alpha: f32[N, D],
  in  bias, a: f32[D],
  out d_alpha: f32[N, D],
  out d_bias, d_a: f32[D],
) {
  numerics strict
  let x[n, d] = alpha[n, d] + bias[d]
  let d_x[n, d] = d_gate[n, d] * a[d] * plain_sigmoid(x[n, d])
  d_alpha[n, d] = d_x[n, d]
  d_bias[d] = sum(n: d_x[n, d])
  d_a[d] = sum(n: d_gate[n, d] * llama_softplus(x[n, d]))
}

# A product with the sigmoid, where ggml and PyTorch divide.
kernel silu_plain[N, D](in x: f32[N, D], out y: f32[N, D]) {
  numerics strict
  y[n, d] = x[n, d] * plain_sigmoid(x[n, d])
}

kernel silu_backward_plain[N, D](in d_y, x: f32[N, D], out d_x: f32[N, D]) {
  numerics strict
  let s[n, d] = plain_sigmoid(x[n, d])
  d_x[n, d] = d_y[n, d] * (s[n, d] + x[n, d] * s[n, d] * (1 - s[n, d]))
}

# ---- PyTorch

# PyTorch's bodies call SLEEF and its tails the C library. Code generated from these needs `-lsleef`.
fn torch_softplus(x, body) = x > 20 ? x : body ? sleef_log1p(sleef_exp(x)) : log1p(exp(x))
fn torch_denominator(x, body) = 1 + (body ? sleef_exp(0 - x) : exp(-x))

# The tensor is taken as one flat run, two vectors at a time, so only its very end is a tail.
kernel dt_gate_torch[N, D](in alpha: f32[N, D], in bias, a: f32[D], out gate: f32[N, D]) {
  numerics strict
  gate[n, d] = torch_softplus(alpha[n, d] + bias[d], in_body(n * D + d, N * D, 32)) * a[d]
}

# A bf16 model whose values travel as f32: `bf16(...)` rounds the input and the result. Each row has a tail.
kernel silu_torch_bf16_storage[N, D](in x: f32[N, D], out y: f32[N, D]) {
  numerics strict
  let v[n, d] = bf16(x[n, d])
  y[n, d] = bf16(v[n, d] / torch_denominator(v[n, d], in_body(d, D, 16)))
}

# These two round only the input, and take the tensor as one flat run.
kernel silu_torch_bf16_input[N, D](in x: f32[N, D], out y: f32[N, D]) {
  numerics strict
  let v[n, d] = bf16(x[n, d])
  y[n, d] = v[n, d] / torch_denominator(v[n, d], in_body(n * D + d, N * D, 16))
}

kernel sigmoid_torch_bf16_input[N, D](in x: f32[N, D], out y: f32[N, D]) {
  numerics strict
  y[n, d] = 1 / torch_denominator(bf16(x[n, d]), in_body(n * D + d, N * D, 16))
}
