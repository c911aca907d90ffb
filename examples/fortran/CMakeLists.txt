# cmake -B build && cmake --build build && mpirun -n 2 build/gradient
cmake_minimum_required(VERSION 3.16)
project(gradient Fortran)

find_package(ckgen REQUIRED)
find_package(MPI REQUIRED COMPONENTS Fortran)

ckgen_add_kernels(kernels "${ckgen_SPECS}/opgrad.ck" FORTRAN OPTIONS -k opgrad -D LX=8)
add_executable(gradient gradient.f90 quadrature.f90)
target_link_libraries(gradient PRIVATE kernels MPI::MPI_Fortran)
