# A linear layer for each of ggml's formats, with its weights as they lie in a file, and packed.
import "ggml.ck"

kernel round_to_8_bits[M, B, L](in x: f32[M, B, L], out q: i8[M, B, L], out step: f32[M, B]) {
  let top[m, b] = max(i: abs(x[m, b, i]))
  q[m, b, i] = int(round(x[m, b, i] * (top[m, b] > 0 ? 127 / top[m, b] : 0)))
  step[m, b] = top[m, b] / 127
}

kernel q4_0_linear[M, N, B](in w: q4_0[N, B], in x: f32[M, B, 32], out y: f32[M, N]) {
  let q, step = round_to_8_bits(x)
  y[m, n] = sum(b: step[m, b] * q4_0_dot(w[n, b], q[m, b]))
}
kernel q4_0_packed[M, N, B](in w: q4_0[N, B] packed, in x: f32[M, B, 32], out y: f32[M, N]) { y = q4_0_linear(w, x) }

kernel q4_1_linear[M, N, B](in w: q4_1[N, B], in x: f32[M, B, 32], out y: f32[M, N]) {
  let q, step = round_to_8_bits(x)
  y[m, n] = sum(b: step[m, b] * q4_1_dot(w[n, b], q[m, b]))
}
kernel q4_1_packed[M, N, B](in w: q4_1[N, B] packed, in x: f32[M, B, 32], out y: f32[M, N]) { y = q4_1_linear(w, x) }

kernel q5_0_linear[M, N, B](in w: q5_0[N, B], in x: f32[M, B, 32], out y: f32[M, N]) {
  let q, step = round_to_8_bits(x)
  y[m, n] = sum(b: step[m, b] * q5_0_dot(w[n, b], q[m, b]))
}
kernel q5_0_packed[M, N, B](in w: q5_0[N, B] packed, in x: f32[M, B, 32], out y: f32[M, N]) { y = q5_0_linear(w, x) }

kernel q5_1_linear[M, N, B](in w: q5_1[N, B], in x: f32[M, B, 32], out y: f32[M, N]) {
  let q, step = round_to_8_bits(x)
  y[m, n] = sum(b: step[m, b] * q5_1_dot(w[n, b], q[m, b]))
}
kernel q5_1_packed[M, N, B](in w: q5_1[N, B] packed, in x: f32[M, B, 32], out y: f32[M, N]) { y = q5_1_linear(w, x) }

kernel q8_0_linear[M, N, B](in w: q8_0[N, B], in x: f32[M, B, 32], out y: f32[M, N]) {
  let q, step = round_to_8_bits(x)
  y[m, n] = sum(b: step[m, b] * q8_0_dot(w[n, b], q[m, b]))
}
kernel q8_0_packed[M, N, B](in w: q8_0[N, B] packed, in x: f32[M, B, 32], out y: f32[M, N]) { y = q8_0_linear(w, x) }

kernel iq4_nl_linear[M, N, B](in w: iq4_nl[N, B], in x: f32[M, B, 32], out y: f32[M, N]) {
  let q, step = round_to_8_bits(x)
  y[m, n] = sum(b: step[m, b] * iq4_nl_dot(w[n, b], q[m, b]))
}
kernel iq4_nl_packed[M, N, B](in w: iq4_nl[N, B] packed, in x: f32[M, B, 32], out y: f32[M, N]) { y = iq4_nl_linear(w, x) }

kernel mxfp4_linear[M, N, B](in w: mxfp4[N, B], in x: f32[M, B, 32], out y: f32[M, N]) {
  let q, step = round_to_8_bits(x)
  y[m, n] = sum(b: step[m, b] * mxfp4_dot(w[n, b], q[m, b]))
}
kernel mxfp4_packed[M, N, B](in w: mxfp4[N, B] packed, in x: f32[M, B, 32], out y: f32[M, N]) { y = mxfp4_linear(w, x) }

kernel q2_K_linear[M, N, B](in w: q2_K[N, B], in x: f32[M, B, 256], out y: f32[M, N]) {
  let q, step = round_to_8_bits(x)
  y[m, n] = sum(b: step[m, b] * q2_K_dot(w[n, b], q[m, b]))
}
kernel q2_K_packed[M, N, B](in w: q2_K[N, B] packed, in x: f32[M, B, 256], out y: f32[M, N]) { y = q2_K_linear(w, x) }

kernel q3_K_linear[M, N, B](in w: q3_K[N, B], in x: f32[M, B, 256], out y: f32[M, N]) {
  let q, step = round_to_8_bits(x)
  y[m, n] = sum(b: step[m, b] * q3_K_dot(w[n, b], q[m, b]))
}
kernel q3_K_packed[M, N, B](in w: q3_K[N, B] packed, in x: f32[M, B, 256], out y: f32[M, N]) { y = q3_K_linear(w, x) }

kernel q4_K_linear[M, N, B](in w: q4_K[N, B], in x: f32[M, B, 256], out y: f32[M, N]) {
  let q, step = round_to_8_bits(x)
  y[m, n] = sum(b: step[m, b] * q4_K_dot(w[n, b], q[m, b]))
}
kernel q4_K_packed[M, N, B](in w: q4_K[N, B] packed, in x: f32[M, B, 256], out y: f32[M, N]) { y = q4_K_linear(w, x) }

kernel q5_K_linear[M, N, B](in w: q5_K[N, B], in x: f32[M, B, 256], out y: f32[M, N]) {
  let q, step = round_to_8_bits(x)
  y[m, n] = sum(b: step[m, b] * q5_K_dot(w[n, b], q[m, b]))
}
kernel q5_K_packed[M, N, B](in w: q5_K[N, B] packed, in x: f32[M, B, 256], out y: f32[M, N]) { y = q5_K_linear(w, x) }

kernel q6_K_linear[M, N, B](in w: q6_K[N, B], in x: f32[M, B, 256], out y: f32[M, N]) {
  let q, step = round_to_8_bits(x)
  y[m, n] = sum(b: step[m, b] * q6_K_dot(w[n, b], q[m, b]))
}
kernel q6_K_packed[M, N, B](in w: q6_K[N, B] packed, in x: f32[M, B, 256], out y: f32[M, N]) { y = q6_K_linear(w, x) }

kernel iq4_xs_linear[M, N, B](in w: iq4_xs[N, B], in x: f32[M, B, 256], out y: f32[M, N]) {
  let q, step = round_to_8_bits(x)
  y[m, n] = sum(b: step[m, b] * iq4_xs_dot(w[n, b], q[m, b]))
}
kernel iq4_xs_packed[M, N, B](in w: iq4_xs[N, B] packed, in x: f32[M, B, 256], out y: f32[M, N]) { y = iq4_xs_linear(w, x) }

kernel tq2_0_linear[M, N, B](in w: tq2_0[N, B], in x: f32[M, B, 256], out y: f32[M, N]) {
  let q, step = round_to_8_bits(x)
  y[m, n] = sum(b: step[m, b] * tq2_0_dot(w[n, b], q[m, b]))
}
kernel tq2_0_packed[M, N, B](in w: tq2_0[N, B] packed, in x: f32[M, B, 256], out y: f32[M, N]) { y = tq2_0_linear(w, x) }

kernel tq1_0_linear[M, N, B](in w: tq1_0[N, B], in x: f32[M, B, 256], out y: f32[M, N]) {
  let q, step = round_to_8_bits(x)
  y[m, n] = sum(b: step[m, b] * tq1_0_dot(w[n, b], q[m, b]))
}
kernel tq1_0_packed[M, N, B](in w: tq1_0[N, B] packed, in x: f32[M, B, 256], out y: f32[M, N]) { y = tq1_0_linear(w, x) }

kernel q1_0_linear[M, N, B](in w: q1_0[N, B], in x: f32[M, B, 128], out y: f32[M, N]) {
  let q, step = round_to_8_bits(x)
  y[m, n] = sum(b: step[m, b] * q1_0_dot(w[n, b], q[m, b]))
}
kernel q1_0_packed[M, N, B](in w: q1_0[N, B] packed, in x: f32[M, B, 128], out y: f32[M, N]) { y = q1_0_linear(w, x) }

kernel nvfp4_linear[M, N, B](in w: nvfp4[N, B], in x: f32[M, B, 64], out y: f32[M, N]) {
  let q, step = round_to_8_bits(x)
  y[m, n] = sum(b: step[m, b] * nvfp4_dot(w[n, b], q[m, b]))
}
kernel nvfp4_packed[M, N, B](in w: nvfp4[N, B] packed, in x: f32[M, B, 64], out y: f32[M, N]) { y = nvfp4_linear(w, x) }
