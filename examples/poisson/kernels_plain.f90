! The kernels in plain Fortran, fused as those of poisson.ck are.
submodule(kernels) plain
  implicit none

contains

  ! An element at a time, so that the temporaries stay in the cache.
  module procedure apply_operator
    real(dp) :: transposed(lx, lx)
    integer :: e

    transposed = transpose(d)
    pw = 0
    do e = 1, elements
      call apply_to_element(beta, r(:, :, :, e), d, transposed, g(:, :, :, e, 1), g(:, :, :, e, 2), g(:, :, :, e, 3), &
                            g(:, :, :, e, 4), g(:, :, :, e, 5), g(:, :, :, e, 6), p(:, :, :, e), w(:, :, :, e), pw)
    end do
  end procedure

  module procedure gather
    integer :: c

    total = 0
    do c = 1, copies
      total(node(c)) = total(node(c)) + w(point(c))
    end do
  end procedure

  ! Vector scatters are slower here than single stores.
  module procedure scatter
    integer :: c, b

    !GCC$ novector
    do c = 1, copies
      w(point(c)) = total(node(c))
    end do
    !GCC$ novector
    do b = 1, fixed
      w(boundary(b)) = 0
    end do
  end procedure

  module procedure update
    integer :: n

    rr = 0
    do n = 1, points
      x(n) = x(n) + alpha * p(n)
      r(n) = r(n) - alpha * w(n)
      rr = rr + weight(n) * r(n) * r(n)
    end do
  end procedure

  ! The element is one long row here, which fills the vectors at any order. Each derivative is a matrix product.
  subroutine apply_to_element(beta, r, d, transposed, g11, g22, g33, g12, g13, g23, p, w, pw)
    real(dp), intent(in) :: beta, d(lx, lx), transposed(lx, lx)
    real(dp), intent(in), dimension(lx**3) :: r, g11, g22, g33, g12, g13, g23
    real(dp), intent(inout) :: p(lx**3), pw
    real(dp), intent(out) :: w(lx**3)
    real(dp) :: wr(lx**3), ws(lx**3), wt(lx**3), pr, ps, pt
    integer :: n

    p = r + beta * p
    call multiply(lx, lx**2, d, p, wr)
    call multiply_planes(transposed, p, ws)
    call multiply(lx**2, lx, p, transposed, wt)
    do n = 1, lx**3
      pr = wr(n)
      ps = ws(n)
      pt = wt(n)
      wr(n) = g11(n) * pr + g12(n) * ps + g13(n) * pt
      ws(n) = g12(n) * pr + g22(n) * ps + g23(n) * pt
      wt(n) = g13(n) * pr + g23(n) * ps + g33(n) * pt
    end do
    call multiply(lx, lx**2, transposed, wr, w)
    call multiply_planes(d, ws, wr)
    call multiply(lx**2, lx, wt, d, ws)
    w = w + wr + ws
    pw = pw + sum(p * w)
  end subroutine

  subroutine multiply_planes(matrix, from, to)
    real(dp), intent(in) :: matrix(lx, lx), from(lx, lx, lx)
    real(dp), intent(out) :: to(lx, lx, lx)
    integer :: k

    do k = 1, lx
      call multiply(lx, lx, from(:, :, k), matrix, to(:, :, k))
    end do
  end subroutine

  ! c = a b. With the sum unrolled, the vectors run down the columns.
  subroutine multiply(rows, columns, a, b, c)
    integer, value :: rows, columns
    real(dp), intent(in) :: a(rows, lx), b(lx, columns)
    real(dp), intent(out) :: c(rows, columns)
    real(dp) :: total
    integer :: i, j, l

    do j = 1, columns
      do i = 1, rows
        total = 0
        !GCC$ unroll 16
        do l = 1, lx
          total = total + a(i, l) * b(l, j)
        end do
        c(i, j) = total
      end do
    end do
  end subroutine
end submodule
