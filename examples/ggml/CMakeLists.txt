# cmake -B build -DCMAKE_PREFIX_PATH="CKGEN-PREFIX;GGML-PREFIX" && cmake --build build && build/operators
cmake_minimum_required(VERSION 3.16)
project(operators C)

find_package(ckgen REQUIRED)
find_path(GGML_HEADERS ggml-cpu.h REQUIRED)
find_library(GGML_BASE ggml-base REQUIRED)
find_library(GGML_CPU ggml-cpu REQUIRED)

ckgen_add_kernels(kernels "${ckgen_SPECS}/rmsnorm.ck" "${ckgen_SPECS}/wkv7.ck")
add_executable(operators main.c operators.c)
target_include_directories(operators PRIVATE "${GGML_HEADERS}")
target_link_libraries(operators PRIVATE kernels "${GGML_CPU}" "${GGML_BASE}")
