# Ways of touching memory that the shipped specs lack.

kernel rows[N, D](in x: f32[N, D] strided, in w: f32[D], out y: f32[N, D] strided) {
  y[n, d] = x[n, d] * w[d] + 1
}
kernel planes[B, N, D](in x: f16[B, N, D] strided, out y: f32[B, N] strided) { y[n, i] = sum(d: x[n, i, d]) }
kernel quantize[D](in x: f32[D], out y: i8[D]) { y[d] = int(round(x[d] * 1000)) }
kernel widen[D](in x: i8[D], in scale: f16[D], out y: bf16[D]) { y[d] = x[d] * scale[d] }
kernel gather[N, D](in x: f32[N], in at: i32[D], out y: f32[D]) { y[d] = x[at[d]] ?? -1 }
kernel neighbours[D](in x: f32[D], out y: f32[D]) { y[d] = (x[d - 1] ?? 2) - (x[d + 3] ?? 1) }
kernel transpose[N, D](in x: f32[N, D], out y: f32[D, N]) { y[d, n] = x[n, d] }
kernel scatter[N, V, D](in x: f32[N, D], in at: i64[N], inout table: f32[V, D]) { table[at[n], d] += x[n, d] }
kernel slide[D](inout x: f32[D]) { x[d] = x[d - 1] ?? 0 }

# Every share needs the total of all, so this takes several phases.
kernel centre[N, D](in x: f32[N, D], out y: f32[N, D], out total: f32) {
  let column[d] = sum(n: x[n, d])
  let whole = sum(d: column[d])
  y[n, d] = x[n, d] - column[d] / N + whole
  total = whole
}

kernel evens[N, D](in x: f32[N], out y: f32[D]) {
  require N != 1000
  y[d] = x[2 * d]
}
kernel last_bytes[N, D](in x: u8[N, D], out y: i32[N, 40]) { y[n, i] = x[n, D - 40 + i] }

# The lanes all have one address, and only an idle one would be inside.
kernel cancelled[N](in x: f32[N, 1], out y: f32[N]) { y[i] = x[i, N - i] ?? 1 }
kernel cancelled_store[N](in x: f32[N], inout y: f32[N, 1]) { y[i, 3 - i] = exp(x[i]) }
