# ckgen 0.1.0 exported released.pt2 with these kernels. Their names there depend on every byte of this file.
type real = f32

kernel scale[N, D](in x: real[N, D], in w: real[D], in by: real, out y: real[N, D]) { y[n, d] = x[n, d] * w[d] * by }
kernel pad[N, EXTRA](in x: real[N], out y: real[N + EXTRA]) { y[i] = x[i] ?? 0 }
kernel tick(inout count: i32[1]) { count[i] = count[i] + 1 }
