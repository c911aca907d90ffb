# Fused kernels for training a language model on N tokens. rmsnorm.ck explains the norm.
import "rmsnorm.ck"

# Adds a layer's output to the residual stream, then normalises the sum for the next layer. The sum is an output too:
# the next addition and the backward pass both need it.
kernel add_rmsnorm[N, D](in x, residual: f32[N, D], in w: f32[D], in eps: f32, out stream, y: f32[N, D]) {
  let added[n, d] = x[n, d] + residual[n, d]
  let scale[n] = inverse_rms(added[n], D, eps)
  stream[n, d] = added[n, d]
  y[n, d] = added[n, d] * scale[n] * w[d]
}

# The gradients of rmsnorm's input and weight. Stretching a row leaves its norm unchanged, so the part of the gradient
# that lies along the row is taken out.
kernel rmsnorm_backward[N, D](
  in  d_y, x: f32[N, D],
  in  w: f32[D],
  in  eps: f32,
  out d_x: f32[N, D],
  out d_w: f32[D],
) {
  let scale[n] = inverse_rms(x[n], D, eps)
  let unit[n, d] = x[n, d] * scale[n]
  # With `scale` outside it, this sum shares a pass over the row with the first.
  let along[n] = sum(d: d_y[n, d] * w[d] * x[n, d]) * scale[n] / D
  d_x[n, d] = (d_y[n, d] * w[d] - unit[n, d] * along[n]) * scale[n]
  d_w[d] = sum(n: d_y[n, d] * unit[n, d])
}

# Each token's loss: minus the logarithm of the probability that softmax gives its target, one of V. A target out of
# range, such as the -100 that marks padding, has the loss 0, whatever its row holds. The logits are subtracted from one
# another first, as the logarithm would be lost beside a large one.
kernel cross_entropy[N, V](in logits: f32[N, V], in target: i32[N], out loss: f32[N]) {
  let top[n] = max(v: logits[n, v])
  let total[n] = sum(v: exp(logits[n, v] - top[n]))
  loss[n] = target[n] >= 0 && target[n] < V ? top[n] - (logits[n, target[n]] ?? 0) + log(total[n]) : 0
}

# Its backward pass, derived: it takes `logits`, `target` and `d_loss`, and writes `d_logits`.
kernel cross_entropy_backward = grad(cross_entropy, logits)
