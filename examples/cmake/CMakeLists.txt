cmake_minimum_required(VERSION 3.21)
project(squares LANGUAGES CXX)
include(okl.cmake)

set(OKL_MODE Serial CACHE STRING "Serial, OpenMP or CUDA")
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)

if(OKL_MODE STREQUAL "CUDA")
  enable_language(CUDA)
  set_source_files_properties(main.cpp PROPERTIES LANGUAGE CUDA)
elseif(OKL_MODE STREQUAL "OpenMP")
  find_package(OpenMP REQUIRED)
  link_libraries(OpenMP::OpenMP_CXX)
elseif(NOT OKL_MODE STREQUAL "Serial")
  message(FATAL_ERROR "OKL_MODE is '${OKL_MODE}', but this example knows Serial, OpenMP and CUDA")
endif()

add_executable(squares main.cpp)
target_compile_options(squares PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-strict-aliasing;-ffp-contract=off>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;-Xcicc=--Xllc$<COMMA>-do-base-address-strength-reduce=0>")
okl_add_kernels(squares ${OKL_MODE} squares.okl -D BLOCK=128)
