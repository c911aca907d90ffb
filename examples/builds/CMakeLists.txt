cmake_minimum_required(VERSION 3.16)
project(example C)

find_package(ckgen REQUIRED)
ckgen_add_kernels(kernels center.ck)

add_executable(main main.c)
target_link_libraries(main PRIVATE kernels)
