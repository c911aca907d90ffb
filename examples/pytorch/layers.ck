# The norm and the gate of a Llama block. For a model in another type, load this with `real="bf16"` or the like.
type real = f32

kernel rmsnorm[N, D](in x: real[N, D], in w: real[D], in eps: f32, out y: real[N, D]) {
  let scale[n] = rsqrt(sum(d: x[n, d] * x[n, d]) / D + eps)
  y[n, d] = x[n, d] * scale[n] * w[d]
}

kernel swiglu[N](in gate, up: real[N], out y: real[N]) {
  y[i] = silu(gate[i]) * up[i]
}
