cmake_minimum_required(VERSION 3.24)
project(pygraphnlp LANGUAGES NONE)

set(get_a_compiler "pygraphnlp is compiled as it is installed, and needs GCC 11, clang 14 or later. Install one (on \
Debian or Ubuntu, `apt install g++`), or name it in the environment variable CXX, and try again.")
if(NOT CMAKE_CXX_COMPILER)
  include(CheckLanguage)
  check_language(CXX)
  set(found "${CMAKE_CXX_COMPILER}")
  unset(CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)  # it lacks any arguments that CXX has, and a failure must not outlast this build
  if(NOT found)
    message(FATAL_ERROR "There is no working C++ compiler. ${get_a_compiler}")
  endif()
endif()
enable_language(CXX)
set(oldest_GNU 11)
set(oldest_Clang 14)
set(oldest_AppleClang 15)
if(MSVC OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS "${oldest_${CMAKE_CXX_COMPILER_ID}}")
  message(FATAL_ERROR "The C++ compiler is ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}. ${get_a_compiler}")
endif()

option(PYGRAPHNLP_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
set(PYGRAPHNLP_ONLY_ISA "" CACHE STRING "For a quicker test build: the one instruction set to compile")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Module)
if(NOT Python_Development.Module_FOUND)
  message(FATAL_ERROR "Python's headers are missing. Install them (on Debian or Ubuntu, `apt install \
python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}-dev`) and try again.")
endif()
execute_process(COMMAND "${Python_EXECUTABLE}" -m pybind11 --cmakedir
                OUTPUT_VARIABLE pybind11_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(pybind11 CONFIG REQUIRED)

include_directories(csrc)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-psabi>")
if(PYGRAPHNLP_SANITIZE)
  # Tracking the scope of every lambda would double the build's time.
  set(sanitize -fsanitize=address,undefined -fno-sanitize-recover=all -fno-sanitize-address-use-after-scope)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-O1;-g1;${sanitize}>")
  add_link_options(-fsanitize=address,undefined)
endif()

set(isas baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND isas avx2 avx512)
  if(NOT PYGRAPHNLP_SANITIZE)
    set(baseline_flags -O2)  # few processors still lack AVX2, and this is a quarter quicker to compile
  endif()
  set(avx2_flags -mavx2 -mfma -mbmi -mbmi2 -mpopcnt)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
endif()
if(PYGRAPHNLP_ONLY_ISA)
  set(isas ${PYGRAPHNLP_ONLY_ISA})
  add_compile_definitions(PGN_ONLY_ISA=${PYGRAPHNLP_ONLY_ISA})
endif()

# Every kernel file is compiled once per instruction set. The linker keeps the first copy of an inline function
# that it meets, so the order runs from oldest to newest (and link-time optimisation stays off): code shared
# between sets then never holds an instruction that one of its callers may lack.
file(GLOB binding_sources CONFIGURE_DEPENDS csrc/bindings/*.cpp)
file(GLOB kernel_sources CONFIGURE_DEPENDS csrc/crf/*.cpp csrc/graph/*.cpp csrc/rouge/*.cpp)
pybind11_add_module(_core NO_EXTRAS ${binding_sources} csrc/common/parallel.cpp)
target_link_libraries(_core PRIVATE ${CMAKE_DL_LIBS})
foreach(isa IN LISTS isas)
  add_library(kernels_${isa} OBJECT ${kernel_sources})
  target_compile_definitions(kernels_${isa} PRIVATE PGN_ISA=${isa})
  target_compile_options(kernels_${isa} PRIVATE ${${isa}_flags} -ffp-contract=fast -fno-math-errno)
  target_link_libraries(_core PRIVATE $<TARGET_OBJECTS:kernels_${isa}>)
endforeach()
install(TARGETS _core DESTINATION pygraphnlp)

add_subdirectory(kernels/cuda)
