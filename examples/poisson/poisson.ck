# One iteration of conjugate gradients for Poisson's equation, on E spectral elements of LX^3 points each.
# A field holds every element's points, so a node that elements share has a copy in each of them.
import "opgrad.ck"

# Turns the search direction `p`, and applies each element's Laplacian to it. `d[l, i]` is the slope of basis function
# `l` at point `i`. The copies of a node agree in `p`, so `pw` needs neither weights nor an assembled `w`.
kernel apply_operator[E, LX](
  in    beta: f64,
  in    r: f64[E, LX, LX, LX],
  in    d: f64[LX, LX],
  in    g11, g22, g33, g12, g13, g23: f64[E, LX, LX, LX],
  inout p: f64[E, LX, LX, LX],
  out   w: f64[E, LX, LX, LX],
  out   pw: f64,
) {
  p[e, k, j, i] = r[e, k, j, i] + beta * p[e, k, j, i]
  let pr[e, k, j, i] = along_r(d, p[e], k, j, i)
  let ps[e, k, j, i] = along_s(d, p[e], k, j, i)
  let pt[e, k, j, i] = along_t(d, p[e], k, j, i)
  let wr[e, k, j, i] = g11[e, k, j, i] * pr[e, k, j, i] + g12[e, k, j, i] * ps[e, k, j, i]
                     + g13[e, k, j, i] * pt[e, k, j, i]
  let ws[e, k, j, i] = g12[e, k, j, i] * pr[e, k, j, i] + g22[e, k, j, i] * ps[e, k, j, i]
                     + g23[e, k, j, i] * pt[e, k, j, i]
  let wt[e, k, j, i] = g13[e, k, j, i] * pr[e, k, j, i] + g23[e, k, j, i] * ps[e, k, j, i]
                     + g33[e, k, j, i] * pt[e, k, j, i]
  w[e, k, j, i] = sum(l: d[i, l] * wr[e, k, j, l] + d[j, l] * ws[e, k, l, i] + d[k, l] * wt[e, l, j, i])
  pw = sum(e, k, j, i: p[e, k, j, i] * w[e, k, j, i])
}

# Adds up the C copies of the S shared nodes. Copy `c` lies at `point[c]` of the field, and belongs to `node[c]`.
kernel gather[N, C, S](in w: f64[N], in point, node: i32[C], out total: f64[S]) {
  total[s] = 0
  total[node[c]] += w[point[c]] ?? 0
}

# Gives each copy its node's total, and clears the points on the boundary, where the solution is given.
kernel scatter[N, C, S, B](in total: f64[S], in point, node: i32[C], in boundary: i32[B], inout w: f64[N]) {
  w[point[c]] = total[node[c]] ?? 0
  w[boundary[b]] = 0
}

# Steps along `p`, and takes the new residual's squared length. The weights of a node's copies add up to 1.
kernel update[N](in alpha: f64, in p, w, weight: f64[N], inout x, r: f64[N], out rr: f64) {
  x[n] = x[n] + alpha * p[n]
  r[n] = r[n] - alpha * w[n]
  rr = sum(n: weight[n] * r[n] * r[n])
}
