# The weak gradient of a field on E spectral elements of LX^3 points each, as in the flow solver Neko.
#
# The LX x LX matrices `dx`, `dy` and `dz` differentiate `u` along an element's own axes r, s and t. The nine factors
# `drdx` to `dtdz` turn those derivatives into ones along x, y and z, and `w3` holds the quadrature weights.
# The arrays are Fortran's, so subscripts read backward: u(i, j, k, e) is u[e, k, j, i], and dx(i, l) is dx[l, i].

# With an f64 parameter, all of a kernel's arithmetic is in f64.
type real = f64

# A matrix applied along one axis of an element, at the point (k, j, i) of the result.
fn along_r(matrix, element, k, j, i) = sum(l: matrix[l, i] * element[k, j, l])
fn along_s(matrix, element, k, j, i) = sum(l: matrix[l, j] * element[k, l, i])
fn along_t(matrix, element, k, j, i) = sum(l: matrix[l, k] * element[l, j, i])

kernel opgrad[E, LX](
  out ux, uy, uz: real[E, LX, LX, LX],
  in  u: real[E, LX, LX, LX],
  in  dx, dy, dz: real[LX, LX],
  in  drdx, dsdx, dtdx, drdy, dsdy, dtdy, drdz, dsdz, dtdz: real[E, LX, LX, LX],
  in  w3: real[LX, LX, LX],
) {
  # A variant for each common order, beside the general one.
  specialize LX = 4, 6, 8, 10
  # Three small matrix products, one along each axis.
  let ur[e, k, j, i] = along_r(dx, u[e], k, j, i)
  let us[e, k, j, i] = along_s(dy, u[e], k, j, i)
  let ut[e, k, j, i] = along_t(dz, u[e], k, j, i)
  # The chain rule, point by point.
  ux[e, k, j, i] = w3[k, j, i] * (drdx[e, k, j, i] * ur[e, k, j, i]
                 + dsdx[e, k, j, i] * us[e, k, j, i] + dtdx[e, k, j, i] * ut[e, k, j, i])
  uy[e, k, j, i] = w3[k, j, i] * (drdy[e, k, j, i] * ur[e, k, j, i]
                 + dsdy[e, k, j, i] * us[e, k, j, i] + dtdy[e, k, j, i] * ut[e, k, j, i])
  uz[e, k, j, i] = w3[k, j, i] * (drdz[e, k, j, i] * ur[e, k, j, i]
                 + dsdz[e, k, j, i] * us[e, k, j, i] + dtdz[e, k, j, i] * ut[e, k, j, i])
}
kernel opgrad_f32 = opgrad(real = f32)
