# kernels/cuda compiled for the host, against the stand-ins for CUDA's headers in include/.
cmake_minimum_required(VERSION 3.24)
project(pygraphnlp_emulation LANGUAGES CXX)

option(PYGRAPHNLP_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

set(root ${CMAKE_CURRENT_SOURCE_DIR}/../../..)
file(GLOB kernels CONFIGURE_DEPENDS ${root}/kernels/cuda/*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
set_source_files_properties(${kernels} threads.cpp PROPERTIES COMPILE_OPTIONS -O1)
pybind11_add_module(_cuda NO_EXTRAS ${root}/kernels/cuda/module.cpp threads.cpp ${kernels})
target_include_directories(_cuda PRIVATE include ${root}/csrc)
target_compile_definitions(_cuda PRIVATE PGN_EMULATED)
# Kernels reinterpret shared memory freely, and shadow stacks would not follow a switch between threads.
target_compile_options(_cuda PRIVATE -g1 -Wall -Wextra -Wno-unknown-pragmas -fno-strict-aliasing -fcf-protection=none)
if(PYGRAPHNLP_SANITIZE)
  target_compile_options(_cuda PRIVATE -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_link_options(_cuda PRIVATE -fsanitize=address,undefined)
endif()
