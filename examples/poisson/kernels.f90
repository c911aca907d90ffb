! What the solver asks of its kernels, which poisson.ck describes. kernels_ckgen.f90 and kernels_plain.f90 each supply
! them all. The subscripts in `point`, `node` and `boundary` count from 0.
module kernels
  use, intrinsic :: iso_c_binding, only: dp => c_double
  implicit none

  integer, parameter :: lx = ORDER + 1

  interface
    module subroutine apply_operator(elements, beta, r, d, g, p, w, pw)
      integer, intent(in) :: elements
      real(dp), intent(in) :: beta, r(lx, lx, lx, elements), d(lx, lx), g(lx, lx, lx, elements, 6)
      real(dp), intent(inout) :: p(lx, lx, lx, elements)
      real(dp), intent(out) :: w(lx, lx, lx, elements), pw
    end subroutine

    module subroutine gather(points, copies, nodes, w, point, node, total)
      integer, intent(in) :: points, copies, nodes, point(copies), node(copies)
      real(dp), intent(in) :: w(0:points - 1)
      real(dp), intent(out) :: total(0:nodes - 1)
    end subroutine

    module subroutine scatter(points, copies, nodes, fixed, total, point, node, boundary, w)
      integer, intent(in) :: points, copies, nodes, fixed, point(copies), node(copies), boundary(fixed)
      real(dp), intent(in) :: total(0:nodes - 1)
      real(dp), intent(inout) :: w(0:points - 1)
    end subroutine

    module subroutine update(points, alpha, p, w, weight, x, r, rr)
      integer, intent(in) :: points
      real(dp), intent(in) :: alpha, p(points), w(points), weight(points)
      real(dp), intent(inout) :: x(points), r(points)
      real(dp), intent(out) :: rr
    end subroutine
  end interface
end module
