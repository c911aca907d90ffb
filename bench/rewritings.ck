# Shipped kernels as other authors might have written them. None should be slower than its original.
# Each keeps the order of its original's parameters and sizes, and its `specialize`.

kernel rmsnorm_renamed[Rows, Width](
  in  source: f32[Rows, Width],
  in  gain: f32[Width],
  in  tiny: f32,
  out result: f32[Rows, Width],
) {
  let factor[row] = rsqrt(sum(k: source[row, k] * source[row, k]) / Width + tiny)
  result[z, a] = source[z, a] * factor[z] * gain[a]
}

kernel rmsnorm_commuted[N, D](in x: f32[N, D], in w: f32[D], in eps: f32, out y: f32[N, D]) {
  let scale[n] = rsqrt(eps + sum(d: x[n, d] * x[n, d]) / D)
  y[n, d] = w[d] * (scale[n] * x[n, d])
}

kernel rmsnorm_named[N, D](in x: f32[N, D], in w: f32[D], in eps: f32, out y: f32[N, D]) {
  let square[n, d] = x[n, d] * x[n, d]
  let total[n] = sum(d: square[n, d])
  let mean[n] = total[n] / D
  let scale[n] = rsqrt(mean[n] + eps)
  let unit[n, d] = x[n, d] * scale[n]
  y[n, d] = unit[n, d] * w[d]
}

kernel softmax_renamed[Rows, Width](in score: f32[Rows, Width], out chance: f32[Rows, Width]) {
  let peak[row] = max(k: score[row, k])
  let weight[z, a] = exp(score[z, a] - peak[z])
  let mass[i] = sum(j: weight[i, j])
  chance[q, p] = weight[q, p] / mass[q]
}

kernel softmax_commuted[N, D](in x: f32[N, D], out y: f32[N, D]) {
  let top[n] = max(d: x[n, d])
  let e[n, d] = exp(-top[n] + x[n, d])
  let total[n] = sum(d: e[n, d])
  y[n, d] = 1 / total[n] * e[n, d]
}

kernel softmax_named[N, D](in x: f32[N, D], out y: f32[N, D]) {
  let top[n] = max(d: x[n, d])
  let shifted[n, d] = x[n, d] - top[n]
  let e[n, d] = exp(shifted[n, d])
  let total[n] = sum(d: e[n, d])
  let share[n, d] = e[n, d] / total[n]
  y[n, d] = share[n, d]
}

kernel wkv7_renamed[Batch, Time, Heads, Size](
  in  query, decay, key, value, probe, fix: f32[Batch, Time, Heads, Size],
  in  before: f32[Batch, Heads, Size, Size],
  out result: f32[Batch, Time, Heads, Size],
  out after: f32[Batch, Heads, Size, Size],
) {
  specialize Size = 64
  carry memory[d, c, b, a] = before[d, c, b, a]
  scan now < Time {
    let found[z, g, row] = sum(column: probe[z, now, g, column] * memory[z, g, row, column])
    memory[b, h, q, p] = memory[b, h, q, p] * decay[b, now, h, p] + value[b, now, h, q] * key[b, now, h, p]
                       + found[b, h, q] * fix[b, now, h, p]
    result[m, now, f, j] = sum(i: memory[m, f, j, i] * query[m, now, f, i])
  }
  after[a, b, c, d] = memory[a, b, c, d]
}

kernel wkv7_commuted[B, T, H, S](
  in  r, w, k, v, a, b: f32[B, T, H, S],
  in  state_in: f32[B, H, S, S],
  out y: f32[B, T, H, S],
  out state_out: f32[B, H, S, S],
) {
  specialize S = 64
  carry s[n, h, i, j] = state_in[n, h, i, j]
  scan t < T {
    let sa[n, h, i] = sum(j: s[n, h, i, j] * a[n, t, h, j])
    s[n, h, i, j] = b[n, t, h, j] * sa[n, h, i] + (k[n, t, h, j] * v[n, t, h, i] + w[n, t, h, j] * s[n, h, i, j])
    y[n, t, h, i] = sum(j: r[n, t, h, j] * s[n, h, i, j])
  }
  state_out[n, h, i, j] = s[n, h, i, j]
}

kernel wkv7_named[B, T, H, S](
  in  r, w, k, v, a, b: f32[B, T, H, S],
  in  state_in: f32[B, H, S, S],
  out y: f32[B, T, H, S],
  out state_out: f32[B, H, S, S],
) {
  specialize S = 64
  carry s[n, h, i, j] = state_in[n, h, i, j]
  scan t < T {
    let probed[n, h, i, j] = a[n, t, h, j] * s[n, h, i, j]
    let sa[n, h, i] = sum(j: probed[n, h, i, j])
    let faded[n, h, i, j] = s[n, h, i, j] * w[n, t, h, j]
    let written[n, h, i, j] = v[n, t, h, i] * k[n, t, h, j]
    let correction[n, h, i, j] = sa[n, h, i] * b[n, t, h, j]
    s[n, h, i, j] = faded[n, h, i, j] + written[n, h, i, j] + correction[n, h, i, j]
    let read[n, h, i] = sum(j: s[n, h, i, j] * r[n, t, h, j])
    y[n, t, h, i] = read[n, h, i]
  }
  state_out[n, h, i, j] = s[n, h, i, j]
}

kernel opgrad_renamed[Cells, P](
  out gx, gy, gz: f64[Cells, P, P, P],
  in  field: f64[Cells, P, P, P],
  in  d3, d2, d1: f64[P, P],
  in  rx, sx, tx, ry, sy, ty, rz, sz, tz: f64[Cells, P, P, P],
  in  mass: f64[P, P, P],
) {
  specialize P = 4, 6, 8, 10
  let first[n, a, b, c] = sum(m: d3[m, c] * field[n, a, b, m])
  let second[n, c, b, a] = sum(q: d2[q, b] * field[n, c, q, a])
  let third[n, z, y, x] = sum(a: d1[a, z] * field[n, a, y, x])
  gx[n, a, b, c] = mass[a, b, c] * (rx[n, a, b, c] * first[n, a, b, c]
                 + sx[n, a, b, c] * second[n, a, b, c] + tx[n, a, b, c] * third[n, a, b, c])
  gy[n, c, b, a] = mass[c, b, a] * (ry[n, c, b, a] * first[n, c, b, a]
                 + sy[n, c, b, a] * second[n, c, b, a] + ty[n, c, b, a] * third[n, c, b, a])
  gz[m, z, y, x] = mass[z, y, x] * (rz[m, z, y, x] * first[m, z, y, x]
                 + sz[m, z, y, x] * second[m, z, y, x] + tz[m, z, y, x] * third[m, z, y, x])
}

kernel opgrad_commuted[E, LX](
  out ux, uy, uz: f64[E, LX, LX, LX],
  in  u: f64[E, LX, LX, LX],
  in  dx, dy, dz: f64[LX, LX],
  in  drdx, dsdx, dtdx, drdy, dsdy, dtdy, drdz, dsdz, dtdz: f64[E, LX, LX, LX],
  in  w3: f64[LX, LX, LX],
) {
  specialize LX = 4, 6, 8, 10
  let ut[e, k, j, i] = sum(l: u[e, l, j, i] * dz[l, k])
  let us[e, k, j, i] = sum(l: u[e, k, l, i] * dy[l, j])
  let ur[e, k, j, i] = sum(l: u[e, k, j, l] * dx[l, i])
  uz[e, k, j, i] = (ut[e, k, j, i] * dtdz[e, k, j, i] + us[e, k, j, i] * dsdz[e, k, j, i]
                 + ur[e, k, j, i] * drdz[e, k, j, i]) * w3[k, j, i]
  uy[e, k, j, i] = (ut[e, k, j, i] * dtdy[e, k, j, i] + us[e, k, j, i] * dsdy[e, k, j, i]
                 + ur[e, k, j, i] * drdy[e, k, j, i]) * w3[k, j, i]
  ux[e, k, j, i] = (ut[e, k, j, i] * dtdx[e, k, j, i] + us[e, k, j, i] * dsdx[e, k, j, i]
                 + ur[e, k, j, i] * drdx[e, k, j, i]) * w3[k, j, i]
}

kernel opgrad_named[E, LX](
  out ux, uy, uz: f64[E, LX, LX, LX],
  in  u: f64[E, LX, LX, LX],
  in  dx, dy, dz: f64[LX, LX],
  in  drdx, dsdx, dtdx, drdy, dsdy, dtdy, drdz, dsdz, dtdz: f64[E, LX, LX, LX],
  in  w3: f64[LX, LX, LX],
) {
  specialize LX = 4, 6, 8, 10
  let term_r[e, k, j, i, l] = dx[l, i] * u[e, k, j, l]
  let term_s[e, k, j, i, l] = dy[l, j] * u[e, k, l, i]
  let term_t[e, k, j, i, l] = dz[l, k] * u[e, l, j, i]
  let ur[e, k, j, i] = sum(l: term_r[e, k, j, i, l])
  let us[e, k, j, i] = sum(l: term_s[e, k, j, i, l])
  let ut[e, k, j, i] = sum(l: term_t[e, k, j, i, l])
  let slope_x[e, k, j, i] = drdx[e, k, j, i] * ur[e, k, j, i]
                          + dsdx[e, k, j, i] * us[e, k, j, i] + dtdx[e, k, j, i] * ut[e, k, j, i]
  let slope_y[e, k, j, i] = drdy[e, k, j, i] * ur[e, k, j, i]
                          + dsdy[e, k, j, i] * us[e, k, j, i] + dtdy[e, k, j, i] * ut[e, k, j, i]
  let slope_z[e, k, j, i] = drdz[e, k, j, i] * ur[e, k, j, i]
                          + dsdz[e, k, j, i] * us[e, k, j, i] + dtdz[e, k, j, i] * ut[e, k, j, i]
  ux[e, k, j, i] = w3[k, j, i] * slope_x[e, k, j, i]
  uy[e, k, j, i] = w3[k, j, i] * slope_y[e, k, j, i]
  uz[e, k, j, i] = w3[k, j, i] * slope_z[e, k, j, i]
}
