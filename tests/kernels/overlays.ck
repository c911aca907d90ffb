# Gradients of stores in scans, which `ckgen check` holds to finite differences.

# The scans have fewer and more steps than y has rows.
kernel overlaid[T, K](in x: f32[T], in z: f32[K], in at: i32[K], out y: f32[T, 3]) {
  y[i, c] = x[i] * x[i] + c
  scan t < K {
    y[t, 1] = 3 * z[t] * (y[t, 0] ?? 2)
    y[t, at[k]] += z[k] * z[t]
  }
  y[i, 0] += y[i, 1] * x[i]
}
kernel overlaid_backward = grad(overlaid, x, z)

# The scan's index is a subscript in the callee, but of no step's own row.
kernel without[T](in x: f32[T], in place: i64, out y: f32[T]) {
  y[i] = x[i] * x[i]
  y[place] = 0
}
kernel others[T](in x: f32[T], out y: f32[T]) {
  scan t < T {
    let rest = without(x, t)
    y[t] = sum(i: rest[i])
  }
}
kernel others_backward = grad(others, x)

record odd { size: f16, tag: u8 }
kernel added[T, K](inout y: odd[T], in x: f32[K]) { scan t < K { y[t].size += x[t] } }
