cmake_minimum_required(VERSION 3.20)
project(eigencoder LANGUAGES CXX)

option(EIGENCODER_WERROR "Treat compiler warnings as errors" OFF)
set(EIGENCODER_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Link-time optimisation would mix instruction sets and lengthen the build.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

# A Conan or system Eigen first; otherwise the copy among the build requirements.
find_package(Eigen3 CONFIG QUIET)
if(NOT Eigen3_FOUND OR Eigen3_VERSION VERSION_LESS 3.4)
  unset(Eigen3_DIR CACHE)
  find_package(Eigen3 3.4 CONFIG REQUIRED PATH_SUFFIXES cmeel.prefix/share/eigen3/cmake)
endif()
message(STATUS "Eigen ${Eigen3_VERSION}: ${Eigen3_DIR}")

include_directories(cpp)
# The hardware's square root is exact, and in the optimizer faster than Eigen's approximation.
add_compile_definitions(EIGEN_FAST_MATH=0)
# Contraction is off so that an entry's bits do not depend on where in a loop it falls.
add_compile_options(-Wall -Wextra -fopenmp-simd -ffp-contract=off -fno-math-errno)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC notes that vector types lose may_alias as template arguments, which is harmless.
  add_compile_options(-Wno-ignored-attributes -Wno-psabi)
endif()
if(EIGENCODER_WERROR)
  add_compile_options(-Werror)
endif()
if(EIGENCODER_SANITIZE)
  add_compile_options(-fsanitize=${EIGENCODER_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${EIGENCODER_SANITIZE})
endif()

# Code without vector types is compiled once, for the baseline.
add_library(portable OBJECT
  cpp/bindings/convert.cpp
  cpp/bindings/linear.cpp
  cpp/bindings/network.cpp
  cpp/runtime/scratch.cpp
  cpp/runtime/team.cpp)
target_link_libraries(portable PUBLIC pybind11::module Threads::Threads)

pybind11_add_module(_cpu cpp/bindings/cpu.cpp)
install(TARGETS _cpu DESTINATION eigencoder/_native)

# Eigen fixes its vector width at compile time, so each instruction set gets a module of its own.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(EIGENCODER_ISAS "baseline;avx2;avx512;avx512_bf16" CACHE STRING "Core modules to build")
else()
  set(EIGENCODER_ISAS "baseline" CACHE STRING "Core modules to build")
endif()
set(avx2_flags -mavx2 -mfma -mprfchw)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512dq -mavx512bw -mavx512vl -mprefer-vector-width=512)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 reports the deliberately undefined values in its own AVX-512 header.
  list(APPEND avx512_flags -Wno-uninitialized -Wno-maybe-uninitialized)
endif()
set(avx512_bf16_flags ${avx512_flags} -mavx512bf16 -mavx512vnni)

# Each op registers itself. They compile together, since most of the time goes to Eigen's headers.
file(GLOB ops CONFIGURE_DEPENDS cpp/network/ops/*.cpp)
set_source_files_properties(${ops} PROPERTIES UNITY_GROUP ops)

foreach(isa IN LISTS EIGENCODER_ISAS)
  pybind11_add_module(_core_${isa}
    cpp/bindings/core.cpp
    cpp/kernels/gather.cpp
    cpp/kernels/machine.cpp
    cpp/kernels/product.cpp
    cpp/kernels/right_factor.cpp
    cpp/kernels/unpack.cpp
    cpp/linear/byte_scatter.cpp
    cpp/linear/columns.cpp
    cpp/linear/decompositions.cpp
    cpp/linear/divide.cpp
    cpp/linear/gaussians.cpp
    cpp/linear/moments.cpp
    cpp/linear/pair_scatter.cpp
    cpp/linear/reduction.cpp
    cpp/linear/sparse.cpp
    cpp/linear/strip_scatter.cpp
    cpp/linear/tridiagonal.cpp
    cpp/network/inference.cpp
    cpp/network/pictures/correlation.cpp
    cpp/network/program.cpp
    cpp/network/trainer.cpp
    ${ops})
  set_target_properties(_core_${isa} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_compile_definitions(_core_${isa} PRIVATE EIGENCODER_MODULE=_core_${isa})
  target_compile_options(_core_${isa} PRIVATE ${${isa}_flags})
  target_link_libraries(_core_${isa} PRIVATE portable Eigen3::Eigen)
  install(TARGETS _core_${isa} DESTINATION eigencoder/_native)
endforeach()
