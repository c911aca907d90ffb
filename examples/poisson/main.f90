! Solves -laplacian(u) = f in the unit cube, with u = 0 on its sides, by conjugate gradients on spectral elements.
! f is made for a known u, so the program can report its own error.
program poisson
  use, intrinsic :: iso_fortran_env, only: error_unit
  use mpi_f08
  use kernels
  use meshes
  implicit none

  character(*), parameter :: usage = 'arguments: NX NY NZ [ITERATIONS [SOLVES]], each a whole number above 0'
  real(dp), parameter :: waves(3) = pi * [1, 2, 3], tolerance = 1e-13_dp
  character(*), parameter :: parts(5) = [character(8) :: 'operator', 'gather', 'scatter', 'update', 'MPI']
  integer, parameter :: in_operator = 1, in_gather = 2, in_scatter = 3, in_update = 4, in_mpi = 5

  type(slab) :: mesh
  real(dp), pointer, contiguous :: x(:), r(:), p(:), w(:), total(:)
  real(dp), allocatable :: exact(:), load(:)
  real(dp) :: seconds(size(parts)) = 0, clock = 0, residual, error
  integer :: grid(3), most_iterations, solves, rank, ranks, iterations, n

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  call read_arguments()
  mesh = new_slab(grid)
  x => new_field(mesh%points)
  r => new_field(mesh%points)
  p => new_field(mesh%points)
  w => new_field(mesh%points)
  total => new_field(mesh%nodes)
  exact = [(product(sin(waves * mesh%position(:, n))), n=1, mesh%points)]
  load = mesh%mass * sum(waves**2) * exact
  call assemble(load)

  seconds = 0
  do n = 1, solves
    call solve()
  end do
  error = sqrt(over_ranks(sum(mesh%mass * (x - exact)**2)) / over_ranks(sum(mesh%mass * exact**2)))
  seconds = [(over_ranks(seconds(n)), n=1, size(parts))] / ranks / solves / max(iterations, 1)
  if (rank == 0) call report()
  call MPI_Finalize()

contains

  subroutine solve()
    real(dp) :: first_rr, rr, last_rr, pw, beta

    x = 0
    p = 0
    r = load
    first_rr = over_ranks(sum(mesh%weight * r**2))
    rr = first_rr
    beta = 0
    iterations = 0
    clock = MPI_Wtime()
    do while (iterations < most_iterations .and. rr > tolerance**2 * first_rr)
      call apply_operator(mesh%elements, beta, r, mesh%d, mesh%g, p, w, pw)
      call charge(in_operator)
      call assemble(w)
      pw = over_ranks(pw)
      call charge(in_mpi)
      last_rr = rr
      call update(mesh%points, last_rr / pw, p, w, mesh%weight, x, r, rr)
      call charge(in_update)
      rr = over_ranks(rr)
      call charge(in_mpi)
      beta = rr / last_rr
      iterations = iterations + 1
    end do
    residual = sqrt(rr / max(first_rr, tiny(rr)))
  end subroutine

  ! Makes each copy of a node the sum of all its copies on all ranks, and clears the boundary.
  subroutine assemble(field)
    real(dp), intent(inout) :: field(mesh%points)

    call gather(mesh%points, size(mesh%point), mesh%nodes, field, mesh%point, mesh%node, total)
    call charge(in_gather)
    call exchange(mesh, total)
    call charge(in_mpi)
    call scatter(mesh%points, size(mesh%point), mesh%nodes, size(mesh%boundary), &
                 total, mesh%point, mesh%node, mesh%boundary, field)
    call charge(in_scatter)
  end subroutine

  real(dp) function over_ranks(term)
    real(dp), intent(in) :: term

    call MPI_Allreduce(term, over_ranks, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)
  end function

  ! Books the time since the last call to this part.
  subroutine charge(part)
    integer, intent(in) :: part
    real(dp) :: now

    now = MPI_Wtime()
    seconds(part) = seconds(part) + (now - clock)
    clock = now
  end subroutine

  subroutine read_arguments()
    integer :: values(5), at, status
    character(32) :: word

    values = [0, 0, 0, 100000, 1]
    do at = 1, min(command_argument_count(), size(values))
      call get_command_argument(at, word)
      read (word, '(i32)', iostat=status) values(at)
      if (status /= 0) values(at) = 0
    end do
    if (any(values < 1) .or. command_argument_count() > size(values)) call refuse(usage)
    grid = values(:3)
    most_iterations = values(4)
    solves = values(5)
    if (6 * product(real(grid(:2), dp)) * ((grid(3) - 1) / ranks + 1) * lx**3 > huge(0) - 8) &
      call refuse('the mesh is too large for 32-bit subscripts on so few ranks')
  end subroutine

  subroutine refuse(reason)
    character(*), intent(in) :: reason

    if (rank == 0) write (error_unit, '(a)') reason
    call MPI_Finalize()
    stop 2, quiet=.true.
  end subroutine

  subroutine report()
    integer :: part

    print '(a, t12, i0)', 'order', lx - 1, 'iterations', iterations
    print '(a, t12, es14.8)', 'residual', residual, 'error', error
    print '(a, t12, es9.3, a)', 'iteration', sum(seconds), ' s', (parts(part), seconds(part), ' s', part=1, size(parts))
  end subroutine
end program
