! The unit cube as a grid of curved elements. Each rank has a slab of whole layers along z.
module meshes
  use, intrinsic :: iso_c_binding, only: c_intptr_t, c_loc
  use mpi_f08
  use kernels, only: dp, lx
  use quadrature, only: lobatto
  implicit none
  private
  public :: slab, new_slab, new_field, exchange, pi

  real(dp), parameter :: pi = acos(-1.0_dp)
  ! How far the cube's centre is pushed. Its sides stay, so the domain and the solution are those of a straight mesh.
  real(dp), parameter :: push(3) = [0.10_dp, -0.08_dp, 0.06_dp]

  type slab
    integer :: elements, points
    integer :: below = MPI_PROC_NULL, above = MPI_PROC_NULL
    ! The shared nodes start with those of the face to the rank below, and then those of the face to the rank above.
    integer :: nodes, nodes_below = 0, nodes_above = 0
    integer, allocatable :: point(:), node(:), boundary(:)
    real(dp) :: d(lx, lx)
    real(dp), allocatable :: position(:, :), mass(:)
    real(dp), pointer, contiguous :: g(:, :), weight(:)
  end type

contains

  ! Zeros that start on a cache line, which `allocate` does not promise. They last as long as the program.
  function new_field(length) result(field)
    integer, intent(in) :: length
    real(dp), pointer, contiguous :: field(:), room(:)
    integer :: skipped

    allocate (room(length + 8), source=0.0_dp)
    skipped = int(modulo(-transfer(c_loc(room), 0_c_intptr_t), 64_c_intptr_t)) / 8
    field => room(skipped + 1:skipped + length)
  end function

  ! This rank's part of a grid with so many elements along each axis. Ranks beyond the number of layers get nothing.
  type(slab) function new_slab(grid) result(mesh)
    integer, intent(in) :: grid(3)
    integer, allocatable :: place(:, :)
    real(dp) :: abscissas(lx), weights(lx)
    integer :: rank, ranks, first, last, corner(3), local(3), n

    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks)
    ranks = min(ranks, grid(3))
    first = grid(3) * min(rank, ranks) / ranks
    last = grid(3) * min(rank + 1, ranks) / ranks
    if (rank > 0 .and. rank < ranks) mesh%below = rank - 1
    if (rank + 1 < ranks) mesh%above = rank + 1
    mesh%elements = grid(1) * grid(2) * (last - first)
    mesh%points = mesh%elements * lx**3

    call lobatto(lx, abscissas, weights, mesh%d)
    allocate (place(3, mesh%points), mesh%position(3, mesh%points), mesh%mass(mesh%points))
    mesh%g(1:mesh%points, 1:6) => new_field(6 * mesh%points)
    do n = 1, mesh%points
      corner = subscripts((n - 1) / lx**3, grid(1), grid(2)) + [0, 0, first]
      local = subscripts(mod(n - 1, lx**3), lx, lx)
      place(:, n) = corner * (lx - 1) + local
      call deform(mesh, n, (corner + (abscissas(local + 1) + 1) / 2) / grid, 0.5_dp / grid, product(weights(local + 1)))
    end do
    call connect(mesh, place, grid * (lx - 1), first * (lx - 1), last * (lx - 1))
  end function

  pure function subscripts(offset, width, depth)
    integer, intent(in) :: offset, width, depth
    integer :: subscripts(3)

    subscripts = [mod(offset, width), mod(offset / width, depth), offset / (width * depth)]
  end function

  ! Moves point `n` from `straight` by `push` times a bump, and gives it its mass and its six geometric factors.
  subroutine deform(mesh, n, straight, half_widths, weight)
    type(slab), intent(inout) :: mesh
    integer, intent(in) :: n
    real(dp), intent(in) :: straight(3), half_widths(3), weight
    real(dp) :: sines(3), slope(3), stretch, inverse(3, 3), metric(3, 3)
    integer :: axis

    sines = sin(pi * straight)
    slope = pi * cos(pi * straight) * sines([2, 3, 1]) * sines([3, 1, 2])
    ! The move's Jacobian is the identity plus the outer product of `push` and `slope`, so it inverts in closed form.
    stretch = 1 + dot_product(push, slope)
    do axis = 1, 3
      inverse(axis, :) = (merge(1, 0, [1, 2, 3] == axis) - push(axis) * slope / stretch) / half_widths(axis)
    end do
    mesh%position(:, n) = straight + push * product(sines)
    mesh%mass(n) = weight * stretch * product(half_widths)
    metric = mesh%mass(n) * matmul(inverse, transpose(inverse))
    mesh%g(n, :) = [metric(1, 1), metric(2, 2), metric(3, 3), metric(1, 2), metric(1, 3), metric(2, 3)]
  end subroutine

  ! Lists the points on the boundary, and the copies of shared nodes. `place` is where each point lies in the lattice of
  ! all nodes, which runs from 0 to `far`, and of which this rank has the planes from `bottom` to `top`.
  subroutine connect(mesh, place, far, bottom, top)
    type(slab), intent(inout) :: mesh
    integer, intent(in) :: place(:, :), far(3), bottom, top
    integer, allocatable :: number(:, :, :), sharers(:)
    logical, allocatable :: is_fixed(:)
    integer :: at(3), n, c

    allocate (sharers(mesh%points), is_fixed(mesh%points))
    do n = 1, mesh%points
      is_fixed(n) = any(place(:, n) == 0 .or. place(:, n) == far)
      sharers(n) = 2**count(mod(place(:, n), lx - 1) == 0)
    end do
    mesh%weight => new_field(mesh%points)
    mesh%weight = merge(0.0_dp, 1.0_dp / sharers, is_fixed)
    mesh%boundary = pack([(n, n=0, mesh%points - 1)], is_fixed)
    mesh%point = pack([(n, n=0, mesh%points - 1)], sharers > 1 .and. .not. is_fixed)

    allocate (number(far(1) - 1, far(2) - 1, bottom:top), source=-1)
    mesh%nodes = 0
    if (mesh%below /= MPI_PROC_NULL) call number_face(number(:, :, bottom), mesh%nodes_below)
    if (mesh%above /= MPI_PROC_NULL) call number_face(number(:, :, top), mesh%nodes_above)
    ! The others are numbered as they are met, so that neighbours in a field are near in the totals too.
    allocate (mesh%node, mold=mesh%point)
    do c = 1, size(mesh%point)
      at = place(:, mesh%point(c) + 1)
      if (number(at(1), at(2), at(3)) < 0) then
        number(at(1), at(2), at(3)) = mesh%nodes
        mesh%nodes = mesh%nodes + 1
      end if
      mesh%node(c) = number(at(1), at(2), at(3))
    end do

  contains

    subroutine number_face(face, nodes)
      integer, intent(out) :: face(:, :), nodes
      integer :: offset

      nodes = size(face)
      face = reshape([(mesh%nodes + offset, offset=0, nodes - 1)], shape(face))
      mesh%nodes = mesh%nodes + nodes
    end subroutine
  end subroutine

  ! Adds the neighbours' totals to this rank's, on the faces between them.
  subroutine exchange(mesh, total)
    type(slab), intent(in) :: mesh
    real(dp), intent(inout), contiguous :: total(:)
    real(dp) :: theirs(mesh%nodes_below + mesh%nodes_above)

    associate (below => mesh%nodes_below, above => mesh%nodes_above)
      call MPI_Sendrecv(total(:below), below, MPI_DOUBLE_PRECISION, mesh%below, 0, &
                        theirs(below + 1:), above, MPI_DOUBLE_PRECISION, mesh%above, 0, &
                        MPI_COMM_WORLD, MPI_STATUS_IGNORE)
      call MPI_Sendrecv(total(below + 1:), above, MPI_DOUBLE_PRECISION, mesh%above, 0, &
                        theirs(:below), below, MPI_DOUBLE_PRECISION, mesh%below, 0, &
                        MPI_COMM_WORLD, MPI_STATUS_IGNORE)
      total(:below + above) = total(:below + above) + theirs
    end associate
  end subroutine
end module
