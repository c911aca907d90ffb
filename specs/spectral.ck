# More operators on E spectral elements of LX^3 points each. opgrad.ck explains the layout and the matrices.
import "opgrad.ck"

type real = f64

# The Helmholtz operator, whose product with a field is the inner loop of a flow solver. It differentiates `u` along
# the element's axes, applies the symmetric geometric factors `g11` to `g23` and the coefficient `h1`, and
# differentiates back with the transposed matrices. `h2` weighs the mass term.
kernel helmholtz[E, LX](
  out w: real[E, LX, LX, LX],
  in  u: real[E, LX, LX, LX],
  in  dx, dy, dz: real[LX, LX],
  in  h1, h2, mass, g11, g22, g33, g12, g13, g23: real[E, LX, LX, LX],
) {
  specialize LX = 8
  let ur[e, k, j, i] = along_r(dx, u[e], k, j, i)
  let us[e, k, j, i] = along_s(dy, u[e], k, j, i)
  let ut[e, k, j, i] = along_t(dz, u[e], k, j, i)
  let wr[e, k, j, i] = h1[e, k, j, i] * (g11[e, k, j, i] * ur[e, k, j, i]
                     + g12[e, k, j, i] * us[e, k, j, i] + g13[e, k, j, i] * ut[e, k, j, i])
  let ws[e, k, j, i] = h1[e, k, j, i] * (g12[e, k, j, i] * ur[e, k, j, i]
                     + g22[e, k, j, i] * us[e, k, j, i] + g23[e, k, j, i] * ut[e, k, j, i])
  let wt[e, k, j, i] = h1[e, k, j, i] * (g13[e, k, j, i] * ur[e, k, j, i]
                     + g23[e, k, j, i] * us[e, k, j, i] + g33[e, k, j, i] * ut[e, k, j, i])
  w[e, k, j, i] = sum(l: dx[i, l] * wr[e, k, j, l] + dy[j, l] * ws[e, k, l, i] + dz[k, l] * wt[e, l, j, i])
                + h2[e, k, j, i] * mass[e, k, j, i] * u[e, k, j, i]
}

# Moves a field to a grid of LY^3 points, as dealiasing and multigrid do. One axis at a time takes far fewer
# operations than one sum over all three.
kernel interpolate[E, LX, LY](out v: real[E, LY, LY, LY], in u: real[E, LX, LX, LX], in basis: real[LX, LY]) {
  specialize LX = 8
  specialize LY = 12
  let along_r[e, k, j, i] = along_r(basis, u[e], k, j, i)
  let along_s[e, k, j, i] = along_s(basis, along_r[e], k, j, i)
  v[e, k, j, i] = along_t(basis, along_s[e], k, j, i)
}
