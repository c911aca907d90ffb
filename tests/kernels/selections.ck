# Kernels whose work follows from choices in the data.

kernel greatest[B, N, K](in x: f32[B, N], out place: i32[B, K], out value: f32[B, K]) {
  carry left[b, i] = x[b, i]
  scan k < K {
    let best[b] = argmax(i: left[b, i])
    place[b, k] = best[b]
    value[b, k] = max(i: left[b, i])
    left[b, i] = i == best[b] ? -inf : left[b, i]
  }
}

kernel places[B, N, K](in x: f32[B, N], out place: i32[B, K]) {
  carry left[b, i] = x[b, i]
  scan k < K {
    let best[b] = argmax(i: left[b, i])
    place[b, k] = best[b]
    left[b, i] = i == best[b] ? -inf : left[b, i]
  }
}

# Its changes may be at no place, and come before the reductions.
kernel edited[N, K](in x: f32[N], in at: i64[K], in change: f32[K], out total, least: f32[K], out last: f32[N]) {
  carry now[i] = x[i]
  scan k < K reverse {
    now[i] = at[k] != i ? now[i] : now[i] + change[k]
    total[k] = sum(i: now[i] * x[i])
    least[k] = min(i: now[i])
  }
  last[i] = now[i]
}

kernel experts[T, U, E, N, K](in w: f32[E, N, K], in id: i32[T, U], in x: f32[T, K], out y: f32[T, U, N]) {
  let z[t, u, n < N] = sum(k: (w[id[t, u], n, k] ?? 1) * x[t, k])
  y[t, u, n] = z[t, u, n] + u
}

kernel byte_experts[T, E, N, B](in w: u8[E, N, B, 16], in id: i64[T], in x: i8[T, B, 2, 16], out y: f32[T, N]) {
  y[t, n < N] = sum(b: 0.5 * sum(c, i: ((((w[id[t], n, b, i] ?? 0) >> (4 * c)) & 15) - 8) * x[t, b, c, i]))
}

kernel clamped[T, E, N, K](in w: f32[E, N, K], in id: i32[T], in x: f32[T, K], out y: f32[T, N]) {
  y[t, n] = sum(k: w[min(max(id[t], 0), E - 1), n, k] * x[t, k])
}

kernel skipping[T, E, N, K](in w: f32[E, N, K], in id: i32[T], in x: f32[T, K], out y: f32[T, N]) {
  y[t, n < N] = sum(k: id[t] >= 0 ? (w[id[t], n, k] ?? 1) * x[t, k] : 0)
}

kernel gated[T, U, E, N, K](in w: f32[E, N, K], in id: i32[T, U], in g: f32[T, U], in x: f32[T, K], out y: f32[T, N]) {
  y[t, n < N] = sum(u: g[t, u] * sum(k: (w[id[t, u], n, k] ?? 1) * x[t, k]))
}

# The choice is more than a subscript here.
kernel scaled[T, E, N, K](in w: f32[E, N, K], in id: i32[T], in x: f32[T, K], out y: f32[T, N]) {
  y[t, n < N] = sum(k: (w[id[t], n, k] ?? id[t]) * x[t, k])
}
