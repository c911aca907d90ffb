kernel affine[T](in a, x: f32[T], inout state: f32, out y: f32[T]) {
  carry h = state
  scan t < T {
    h = a[t] * h + x[t]
    y[t] = h
  }
  state = h
}

kernel backward[T](in a, x: f64[T], in start: f64, out y: f64[T], out last: f64) {
  carry h = start
  scan t < T reverse {
    y[t] = h
    h = a[t] * (h - x[t])
  }
  last = h
}

kernel two_carries[B, T](in a: f32[T], inout x: f32[B, T], out y: f32[B, T]) {
  carry total[b < B] = 1.0
  carry level[b < B] = 2.0
  scan t < T {
    let change[b] = a[t] * (x[b, t] - level[b])
    let history[b, t] = level[b]
    level[b] = level[b] + change[b]
    total[b] = total[b] + x[b, t]
    x[b, t] = total[b] - level[b]
  }
  y[b, t] = history[b, T - 1 - t] + total[b]
}

kernel running[T](in x: f32[T], out y: f32[T]) {
  carry total = 0.0
  scan t < T {
    total = total + x[t]
    y[t] = total
  }
}

kernel rounded[T](in x: f64[T], out y: f64[T]) {
  carry total = 0.0
  scan t < T {
    total = f32(total + x[t])
    y[t] = total
  }
}

kernel constant_steps[T, N](inout x: f32[N]) {
  carry h[n] = x[n]
  scan t < T { h[n] = 1.0 }
  x[n] = h[n]
}
