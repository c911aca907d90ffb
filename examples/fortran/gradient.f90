! The gradient of a field on a row of sheared spectral elements, which the ranks divide among them.
! The field is a polynomial that the elements hold exactly, so the result must match the analytic gradient.
program gradient
  use, intrinsic :: iso_c_binding, only: c_int64_t, dp => c_double
  use mpi_f08
  use ck_opgrad_kernels, only: ck_opgrad
  use quadrature, only: lobatto
  implicit none

  integer, parameter :: lx = 8, all_elements = 37
  ! Column m is how far x, y and z move along an element's own axis m; `inverse(m, n)` is d(axis m) / d(coordinate n).
  real(dp), parameter :: jacobian(3, 3) = reshape([2, 1, 0, 0, 1, 1, 1, 1, 1], [3, 3]) / 32.0_dp
  real(dp), parameter :: inverse(3, 3) = reshape([0, -1, 1, 1, 2, -2, -1, -1, 2], [3, 3]) * 32.0_dp
  real(dp), allocatable :: u(:, :, :, :), factor(:, :, :, :, :, :), got(:, :, :, :, :), wanted(:, :, :, :, :)
  real(dp) :: nodes(lx), weights(lx), d(lx, lx), w3(lx, lx, lx), p(3), error
  integer :: rank, ranks, first, elements, status, e, i, j, k

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  first = all_elements * rank / ranks
  elements = all_elements * (rank + 1) / ranks - first
  allocate (u(lx, lx, lx, elements), factor(lx, lx, lx, elements, 3, 3))
  allocate (got(lx, lx, lx, elements, 3), wanted(lx, lx, lx, elements, 3))

  call lobatto(lx, nodes, weights, d)
  do concurrent(i=1:lx, j=1:lx, k=1:lx)
    w3(i, j, k) = weights(i) * weights(j) * weights(k)
  end do
  do e = 1, elements
    do concurrent(i=1:lx, j=1:lx, k=1:lx)
      p = matmul(jacobian, [nodes(i) + 2 * (first + e), nodes(j), nodes(k)])
      u(i, j, k, e) = p(1)**3 * p(2) + p(2)**2 * p(3) - p(1) * p(3)
      wanted(i, j, k, e, :) = w3(i, j, k) * [3 * p(1)**2 * p(2) - p(3), p(1)**3 + 2 * p(2) * p(3), p(2)**2 - p(1)]
      factor(i, j, k, e, :, :) = inverse
    end do
  end do

  status = ck_opgrad(got(:, :, :, :, 1), got(:, :, :, :, 2), got(:, :, :, :, 3), u, d, d, d, &
                     factor(:, :, :, :, 1, 1), factor(:, :, :, :, 2, 1), factor(:, :, :, :, 3, 1), &
                     factor(:, :, :, :, 1, 2), factor(:, :, :, :, 2, 2), factor(:, :, :, :, 3, 2), &
                     factor(:, :, :, :, 1, 3), factor(:, :, :, :, 2, 3), factor(:, :, :, :, 3, 3), &
                     w3, int(elements, c_int64_t), int(lx, c_int64_t))
  if (status /= 0) call MPI_Abort(MPI_COMM_WORLD, -status)

  error = sum((got - wanted)**2) / max(sum(wanted**2), tiny(error))
  call MPI_Allreduce(MPI_IN_PLACE, error, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)
  if (rank == 0) print '(i0, a, i0, a, es8.1)', all_elements, ' elements on ', ranks, ' ranks differ by', sqrt(error)
  call MPI_Finalize()
  if (.not. sqrt(error) < 1e-10_dp) error stop 'the gradient is wrong'
end program
