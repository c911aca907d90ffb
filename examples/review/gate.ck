# generated/ holds this spec's code, so that a review sees what a change does to it. To bring it up to date:
#   ckgen gate.ck -t avx512,c -o generated
kernel leaky_relu[N](in x: f32[N], out y: f32[N]) {
  y[i] = x[i] > 0 ? x[i] : 0.01 * x[i]
}
