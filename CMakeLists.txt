cmake_minimum_required(VERSION 3.21)
project(quantjit VERSION 0.1.0 LANGUAGES C CXX)

option(QUANTJIT_BUILD_BENCH "Build jitbench" ${PROJECT_IS_TOP_LEVEL})
option(QUANTJIT_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(QUANTJIT_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  message(FATAL_ERROR "quantjit emits x86-64 code; cross-compile for x86-64 on ${CMAKE_SYSTEM_PROCESSOR}")
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The interpreter defines each rounding, so the compiler must not fuse any.
add_compile_options(-Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers -ffp-contract=off
                    $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict> # GCC 12 warns of plain string sums
                    $<$<BOOL:${QUANTJIT_WERROR}>:-Werror>)

find_package(fmt REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(xbyak REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
# Debian's CMake package for cpuinfo is broken, and pthreadpool has none.
pkg_check_modules(cpuinfo REQUIRED IMPORTED_TARGET libcpuinfo)
find_library(PTHREADPOOL_LIBRARY pthreadpool REQUIRED)

# A layer sees only its own folder and those of the layers that it links, so
# formats <- jit <- dispatch <- runtime <- bench holds by construction.
function(quantjit_layer name)
  set(include_root ${CMAKE_CURRENT_BINARY_DIR}/include)
  file(MAKE_DIRECTORY ${include_root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_root}/${name} SYMBOLIC)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(quantjit_${name} OBJECT ${sources} ${ARGN})
  target_include_directories(quantjit_${name} PUBLIC ${include_root})
endfunction()

add_subdirectory(formats)
add_subdirectory(jit)
add_subdirectory(dispatch)
add_subdirectory(runtime)
if(QUANTJIT_BUILD_BENCH)
  add_subdirectory(bench)
endif()
if(QUANTJIT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
