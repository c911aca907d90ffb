! The kernels as calls of what ckgen makes of poisson.ck.
submodule(kernels) generated
  use, intrinsic :: iso_c_binding, only: long => c_int64_t
  use ck_poisson_kernels, only: ck_apply_operator, ck_gather, ck_scatter, ck_update
  implicit none

contains

  module procedure apply_operator
    call check(ck_apply_operator(beta, r, d, g(:, :, :, :, 1), g(:, :, :, :, 2), g(:, :, :, :, 3), g(:, :, :, :, 4), &
                                 g(:, :, :, :, 5), g(:, :, :, :, 6), p, w, pw, int(elements, long), int(lx, long)))
  end procedure

  module procedure gather
    call check(ck_gather(w, point, node, total, int(points, long), int(copies, long), int(nodes, long)))
  end procedure

  module procedure scatter
    call check(ck_scatter(total, point, node, boundary, w, &
                          int(points, long), int(copies, long), int(nodes, long), int(fixed, long)))
  end procedure

  module procedure update
    call check(ck_update(alpha, p, w, weight, x, r, rr, int(points, long)))
  end procedure

  subroutine check(status)
    integer, intent(in) :: status

    if (status /= 0) error stop -status
  end subroutine
end submodule
