module quadrature
  use, intrinsic :: iso_c_binding, only: dp => c_double
  implicit none
  private
  public :: lobatto

contains

  ! The Gauss-Lobatto-Legendre points, their weights, and the matrix that differentiates at them.
  subroutine lobatto(lx, x, w, derivative)
    integer, intent(in) :: lx
    real(dp), intent(out) :: x(lx), w(lx), derivative(lx, lx)
    real(dp) :: legendre(lx, 0:lx - 1)
    integer :: round, n

    x = [(-cos(acos(-1.0_dp) * n / (lx - 1)), n=0, lx - 1)]
    do round = 1, 30
      legendre(:, 0) = 1
      legendre(:, 1) = x
      do n = 2, lx - 1
        legendre(:, n) = ((2 * n - 1) * x * legendre(:, n - 1) - (n - 1) * legendre(:, n - 2)) / n
      end do
      x = x - (x * legendre(:, lx - 1) - legendre(:, lx - 2)) / (lx * legendre(:, lx - 1))
    end do
    w = 2 / (lx * (lx - 1) * legendre(:, lx - 1)**2)
    do n = 1, lx
      derivative(n, :) = legendre(n, lx - 1) / (legendre(:, lx - 1) * merge(x(n) - x, huge(x), x /= x(n)))
      derivative(n, n) = 0
      derivative(n, n) = -sum(derivative(n, :))
    end do
  end subroutine
end module
