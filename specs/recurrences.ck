# Every recurrence of the library in a form that can be trained, for one import. `grad` refuses an `inout`, so each of
# these copies `state_in` to `state_out` and lets the kernel that it calls update that. wkv7 has this form already.
#
# Derive a backward pass for the inputs that you train:
#   kernel mamba_backward = grad(selective_scan_forward, x, dt, a, b, c)
import "matrix_states.ck"
import "rwkv6.ck"
import "ssm.ck"
import "wkv7.ck"

kernel selective_scan_forward[B, T, C, S](
  in  x, dt: f32[B, T, C],
  in  a: f32[C, S],
  in  b, c: f32[B, T, S],
  in  state_in: f32[B, C, S],
  out y: f32[B, T, C],
  out state_out: f32[B, C, S],
) {
  state_out[n, i, s] = state_in[n, i, s]
  y = selective_scan(x, dt, a, b, c, state_out)
}

kernel mamba2_scan_forward[B, T, H, P, S](
  in  x: f32[B, T, H, P],
  in  dt: f32[B, T, H],
  in  a, skip: f32[H],
  in  b, c: f32[B, T, S],
  in  state_in: f32[B, H, P, S],
  out y: f32[B, T, H, P],
  out state_out: f32[B, H, P, S],
) {
  state_out[n, h, p, s] = state_in[n, h, p, s]
  y = mamba2_scan(x, dt, a, skip, b, c, state_out)
}

kernel gated_delta_rule_forward[B, T, H, S](
  in  q, k, v: f32[B, T, H, S],
  in  gate, beta: f32[B, T, H],
  in  state_in: f32[B, H, S, S],
  out y: f32[B, T, H, S],
  out state_out: f32[B, H, S, S],
) {
  state_out[n, h, i, j] = state_in[n, h, i, j]
  y = gated_delta_rule(q, k, v, gate, beta, state_out)
}

kernel wkv6_forward[B, T, H, S](
  in  r, w, k, v: f32[B, T, H, S],
  in  u: f32[H, S],
  in  state_in: f32[B, H, S, S],
  out y: f32[B, T, H, S],
  out state_out: f32[B, H, S, S],
) {
  state_out[n, h, i, j] = state_in[n, h, i, j]
  y = wkv6(r, w, k, v, u, state_out)
}
