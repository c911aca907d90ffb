# The elementwise gates of recurrent language models, with backward passes derived by hand. Start reading here.
#
# A kernel lists its run-time sizes in [...], then its parameters. Each statement holds for every value of its
# indices, whose ranges come from the shapes: there are no loops to write. N counts rows (tokens) and D channels.
# These kernels are the fast forms; parity.ck has those that reproduce another implementation's bits.

# The element type. `-D real=f16` overrides it; arithmetic stays in f32, and only loads and stores convert.
type real = f32

# SiLU, x * sigmoid(x): the activation of Llama's and Mamba's blocks. Kernels and functions have separate name
# spaces, so the call is to the built-in.
kernel silu[N, D](in x: real[N, D], out y: real[N, D]) {
  y[n, d] = silu(x[n, d])
}

# The same kernel again, with another element type.
kernel silu_bf16 = silu(real = bf16)

# 1 / (1 + exp(-x)), which turns a score into a gate between 0 and 1.
kernel sigmoid[N, D](in x: real[N, D], out y: real[N, D]) {
  y[n, d] = sigmoid(x[n, d])
}

# The middle of a gated feed-forward block: one projection gates the other. Like parameters can share a declaration.
kernel swiglu[N, D](in gate, up: real[N, D], out y: real[N, D]) {
  y[n, d] = silu(gate[n, d]) * up[n, d]
}

# The logarithm of the state's decay in Mamba and Gated DeltaNet: a positive step size times a learned rate `a`. A `fn`
# names a formula, for the kernels below and for any file that imports this one.
fn log_decay(alpha, bias, a) = softplus(alpha + bias) * a

# Leaving an index out of a read broadcasts it, so every row uses the same `bias` and `a`.
kernel dt_gate[N, D](in alpha: real[N, D], in bias, a: real[D], out gate: real[N, D]) {
  gate[n, d] = log_decay(alpha[n, d], bias[d], a[d])
}

# The same with one step size for each of H heads, spread over the head's S rates. The softplus does not depend on
# s, so it is computed once a head.
kernel dt_gate_expanded[N, H, S](
  in  alpha: real[N, H],
  in  bias: real[H],
  in  a: real[H, S],
  out gate: real[N, H, S],
) {
  gate[n, h, s] = log_decay(alpha[n, h], bias[h], a[h, s])
}

# The gradients of dt_gate's three inputs, given that of its output. `let` names an intermediate value, which need
# never reach memory. What was broadcast over the rows gets a `sum` over them.
kernel dt_gate_backward[N, D](
  in  d_gate, alpha: real[N, D],
  in  bias, a: real[D],
  out d_alpha: real[N, D],
  out d_bias, d_a: real[D],
) {
  let x[n, d] = alpha[n, d] + bias[d]
  let d_x[n, d] = d_gate[n, d] * a[d] * sigmoid(x[n, d])
  d_alpha[n, d] = d_x[n, d]
  d_bias[d] = sum(n: d_x[n, d])
  d_a[d] = sum(n: d_gate[n, d] * softplus(x[n, d]))
}

# The gradient of silu's input, by the product rule: the slope of s = sigmoid(x) is s (1 - s). The clamp keeps
# an infinite x from meeting a slope of 0.
kernel silu_backward[N, D](in d_y, x: real[N, D], out d_x: real[N, D]) {
  let s[n, d] = sigmoid(x[n, d])
  d_x[n, d] = d_y[n, d] * (s[n, d] + min(max(x[n, d], -1000), 1000) * s[n, d] * (1 - s[n, d]))
}

# ckgen can also derive those two. `grad(f, x)` takes f's sizes and inputs, then `d_y` for each output `y`, and writes
# `d_x`.
kernel silu_grad = grad(silu, x)
kernel dt_gate_grad = grad(dt_gate, alpha, bias, a)
