# pygraphnlp._cuda. The environment variables PYGRAPHNLP_CUDA and CUDAARCHS set the two options below through pip.
set(wanted AUTO)
if(NOT "$ENV{PYGRAPHNLP_CUDA}" STREQUAL "")
  set(wanted "$ENV{PYGRAPHNLP_CUDA}")
endif()
set(PYGRAPHNLP_CUDA ${wanted} CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO for when nvcc is present")
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND "$ENV{CUDAARCHS}" STREQUAL "")
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # 90 brings PTX too, for later GPUs
endif()

if(NOT PYGRAPHNLP_CUDA)
  return()
elseif(PYGRAPHNLP_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    unset(CMAKE_CUDA_COMPILER CACHE)  # so that the next build looks again
    message(STATUS "No working nvcc: building without the CUDA kernels.")
    return()
  endif()
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
  set(needs "The CUDA kernels need nvcc 12 or later")
  if(NOT PYGRAPHNLP_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "${needs}.")
  endif()
  message(WARNING "${needs}: building without them.")
  return()
endif()

# CMake knows nvcc's flag for C++20 only from 3.25.2.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20 CACHE INTERNAL "")
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20 CACHE INTERNAL "")
set(CMAKE_CUDA_STANDARD 20)

# Only module.cpp sees pybind11, which nvcc would parse once more for each architecture.
file(GLOB cuda_sources CONFIGURE_DEPENDS *.cu)
pybind11_add_module(_cuda NO_EXTRAS module.cpp ${cuda_sources})
set_target_properties(_cuda PROPERTIES CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden)
target_include_directories(_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_options(_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;--threads=0>")
# Our copy of the CUDA runtime must not mix with torch's, which may be of another version.
target_link_options(_cuda PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _cuda DESTINATION pygraphnlp)
