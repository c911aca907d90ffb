# RMSNorm, which Llama and most later language models apply before each layer: each of N rows is divided by the
# root mean square of its D elements, then multiplied by a learned weight. examples/rmsnorm.c calls it from C.

type real = f32

# One over the root mean square of a row of D. `sum(d: ...)` runs d over the dimension that it subscripts. `eps` keeps
# a row of zeros from dividing by zero.
fn inverse_rms(row, D, eps) = rsqrt(sum(d: row[d] * row[d]) / D + eps)

# `x[n]` is row n, and a size such as D can be used as a number. `eps` has no shape, so it is a scalar, passed by value.
kernel rmsnorm[N, D](in x: real[N, D], in w: real[D], in eps: f32, out y: real[N, D]) {
  let scale[n] = inverse_rms(x[n], D, eps)
  y[n, d] = x[n, d] * scale[n] * w[d]
}

# The same on f16 tensors. Loads widen, so the squares are still summed in f32.
kernel rmsnorm_f16 = rmsnorm(real = f16)

# Adds the skip connection too, which saves a pass over memory.
kernel rmsnorm_residual[N, D](
  in  x: real[N, D],
  in  w: real[D],
  in  residual: real[N, D],
  in  eps: f32,
  out y: real[N, D],
) {
  let scale[n] = inverse_rms(x[n], D, eps)
  y[n, d] = x[n, d] * scale[n] * w[d] + residual[n, d]
}
