# What find_package(ckgen) loads. docs/builds.md describes the targets and ckgen_add_kernels.

if(CMAKE_VERSION VERSION_LESS 3.16)
  set(ckgen_FOUND FALSE)
  set(ckgen_NOT_FOUND_MESSAGE "ckgen needs CMake 3.16 or later")
  return()
endif()
cmake_policy(PUSH)
cmake_policy(VERSION 3.16...3.25)

# Kernels are C, whatever the project is written in.
if(NOT CMAKE_C_COMPILER_LOADED)
  enable_language(C)
endif()

function(_ckgen_import_targets)
  include("${CMAKE_CURRENT_LIST_DIR}/ckgenInstallation.cmake")
  # The folders are found from this one, so that an installation can be staged or moved.
  get_filename_component(here "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
  set(configured "${libdir}/cmake/ckgen")
  foreach(folder bindir libdir includedir datadir)
    file(RELATIVE_PATH relative "${configured}" "${${folder}}")
    get_filename_component(${folder} "${here}/${relative}" ABSOLUTE)
  endforeach()

  set(ckgen_SPECS "${datadir}/ckgen/specs" PARENT_SCOPE)
  # Targets outlive a function that finds the package, and variables do not.
  if(TARGET ckgen::ckgen)
    return()
  endif()
  add_executable(ckgen::ckgen IMPORTED)
  set_target_properties(ckgen::ckgen PROPERTIES IMPORTED_LOCATION "${bindir}/ckgen")
  add_library(ckgen::ckrt SHARED IMPORTED)
  set_target_properties(ckgen::ckrt PROPERTIES
    IMPORTED_LOCATION "${libdir}/${shared_library}" INTERFACE_INCLUDE_DIRECTORIES "${includedir}")
  add_library(ckgen::ckrt_static STATIC IMPORTED)
  set_target_properties(ckgen::ckrt_static PROPERTIES
    IMPORTED_LOCATION "${libdir}/libckrt.a" INTERFACE_INCLUDE_DIRECTORIES "${includedir}"
    INTERFACE_LINK_LIBRARIES "m;${CMAKE_DL_LIBS};-pthread")
endfunction()
_ckgen_import_targets()

# The endings of the files that are compiled for these targets, in `result`.
function(_ckgen_list_endings result)
  set(endings)
  foreach(target IN LISTS ARGN)
    if(target MATCHES "^(c|avx2|avx512|neon)$")
      list(APPEND endings .c)
    elseif(target STREQUAL "cuda")
      list(APPEND endings _cuda.cu)
    elseif(target STREQUAL "metal")
      list(APPEND endings _metal.c)
    elseif(target STREQUAL "et")
      list(APPEND endings _et_host.c)
    else()
      message(FATAL_ERROR "ckgen_add_kernels: unknown target '${target}' (there are c, avx2, avx512, neon, cuda, metal, et)")
    endif()
  endforeach()
  list(REMOVE_DUPLICATES endings)
  set(${result} ${endings} PARENT_SCOPE)
endfunction()

function(_ckgen_require_language language)
  if(NOT CMAKE_${language}_COMPILER_LOADED)
    message(FATAL_ERROR "ckgen_add_kernels: call enable_language(${language}) first, or name it in project()")
  endif()
endfunction()

# The target LIBRARY_generate, which runs ckgen with the further arguments when a spec or one of its imports changes.
function(_ckgen_add_generation library specs files)
  # ckgen gets relative names, since a depfile cannot hold every character that the build's path may.
  set(folder "${library}.ckgen")
  set(stamp "${CMAKE_CURRENT_BINARY_DIR}/${folder}/stamp")
  set(depfile)
  if(NOT CMAKE_GENERATOR STREQUAL "Unix Makefiles" AND CMAKE_VERSION VERSION_GREATER_EQUAL 3.21)
    set(depfile DEPFILE "${stamp}")
  endif()

  # ckgen leaves a file alone if it would not change, so a stamp has to say when it last ran. The stamp is the depfile
  # again, with itself as the only target, and with the shell added, since Ninja takes an empty list for a stale one.
  add_custom_command(OUTPUT "${stamp}" BYPRODUCTS ${files}
    COMMAND ckgen::ckgen ${specs} -o "${folder}" --depfile "${folder}/imports.d" ${ARGN}
    COMMAND sed "1s|.*:|${folder}/stamp: /bin/sh|" "${folder}/imports.d" > "${stamp}"
    DEPENDS ${specs} "$<TARGET_FILE:ckgen::ckgen>" ${depfile}
    COMMENT "Generating kernels for ${library}" VERBATIM)
  add_custom_target(${library}_generate DEPENDS "${stamp}")
  if(NOT CMAKE_GENERATOR STREQUAL "Unix Makefiles")
    return()
  endif()

  # Make does not notice that a by-product is gone, and with DEPFILE it would never forget an import that is.
  string(JOIN "$<SEMICOLON> " look
    [[ls "$@" >/dev/null 2>&1 || rm -f "$0"]]
    [[sed -n -e 's/\$\$/$/g' -e 's/:$//p' "$0" 2>/dev/null | while read import]]
    [[do test -e "$import" && test ! "$import" -nt "$0" || rm -f "$0"]]
    done)
  add_custom_target(${library}_look COMMAND sh -c "${look}" "${stamp}" ${files} VERBATIM)
  add_dependencies(${library}_generate ${library}_look)
endfunction()

function(ckgen_add_kernels library)
  cmake_parse_arguments(PARSE_ARGV 1 given "FORTRAN;STATIC;SHARED" "" "TARGETS;INCLUDE_DIRECTORIES;OPTIONS")
  if(NOT DEFINED given_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "ckgen_add_kernels: no spec is given for '${library}'")
  endif()
  if(NOT DEFINED given_TARGETS)
    set(given_TARGETS c avx2 avx512 neon)
  endif()
  if(";${given_OPTIONS}" MATCHES ";(-t|--target|--fortran)")
    message(FATAL_ERROR "ckgen_add_kernels: use the keywords TARGETS and FORTRAN, not ${CMAKE_MATCH_1} in OPTIONS")
  endif()
  string(REPLACE "," ";" given_TARGETS "${given_TARGETS}")
  _ckgen_list_endings(endings ${given_TARGETS})
  if("cuda" IN_LIST given_TARGETS)
    _ckgen_require_language(CUDA)
  endif()
  if(given_FORTRAN)
    _ckgen_require_language(Fortran)
    list(APPEND endings _fortran.f90)
    list(APPEND given_OPTIONS --fortran)
  endif()
  foreach(searched IN LISTS given_INCLUDE_DIRECTORIES)
    get_filename_component(searched "${searched}" ABSOLUTE)
    list(APPEND given_OPTIONS -I "${searched}")
  endforeach()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${library}.ckgen")
  set(specs)
  set(files)
  foreach(spec IN LISTS given_UNPARSED_ARGUMENTS)
    get_filename_component(spec "${spec}" ABSOLUTE)
    get_filename_component(stem "${spec}" NAME_WLE)
    if(NOT EXISTS "${spec}")
      message(FATAL_ERROR "ckgen_add_kernels: there is no spec ${spec}")
    endif()
    list(APPEND specs "${spec}")
    foreach(ending .h ${endings})
      list(APPEND files "${folder}/${stem}${ending}")
    endforeach()
  endforeach()

  list(JOIN given_TARGETS "," targets)
  _ckgen_add_generation(${library} "${specs}" "${files}" -t "${targets}" ${given_OPTIONS})

  file(MAKE_DIRECTORY "${folder}")
  set(kind)
  if(given_SHARED)
    set(kind SHARED)
  elseif(given_STATIC)
    set(kind STATIC)
  endif()
  add_library(${library} ${kind} ${files})
  add_dependencies(${library} ${library}_generate)
  set_target_properties(${library} PROPERTIES POSITION_INDEPENDENT_CODE ON Fortran_MODULE_DIRECTORY "${folder}"
    C_STANDARD 11 UNITY_BUILD OFF C_VISIBILITY_PRESET default)
  target_include_directories(${library} INTERFACE "$<BUILD_INTERFACE:${folder}>")
  target_link_libraries(${library} PUBLIC m)
  # Kernels are slow without optimisation, even in a debug build, and wrong with a project's -ffast-math.
  target_compile_options(${library} PRIVATE "$<$<COMPILE_LANG_AND_ID:C,GNU,Clang,AppleClang>:-O2;-fno-fast-math;-ffp-contract=off>")
  if("metal" IN_LIST given_TARGETS AND APPLE)
    target_link_libraries(${library} PUBLIC "-framework Metal" "-framework Foundation" "-framework CoreGraphics" objc)
  endif()
endfunction()

cmake_policy(POP)
