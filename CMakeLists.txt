cmake_minimum_required(VERSION 3.21)
project(quantjit VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "CPU kernels for quantized LLM weights, generated at run time")

option(QUANTJIT_BUILD_BENCH "Build jitbench" ${PROJECT_IS_TOP_LEVEL})
option(QUANTJIT_BUILD_LLAMA "Build the llama.cpp plug-in and quantjit-run" ${PROJECT_IS_TOP_LEVEL})
option(QUANTJIT_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(QUANTJIT_BUILD_FUZZERS "Build the libFuzzer targets; see tests/fuzz/run" OFF)
option(QUANTJIT_INSTALL "Add rules to install and package" ${PROJECT_IS_TOP_LEVEL})
option(QUANTJIT_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  message(FATAL_ERROR "quantjit emits x86-64 code; cross-compile for x86-64 on ${CMAKE_SYSTEM_PROCESSOR}")
endif()
if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_SHARED_LIBS "Build a shared library instead of a static one" ON)
  option(CMAKE_UNITY_BUILD "Compile many files at once, which takes far less time" ON)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 32)
add_compile_options(
  -Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers
  -ffp-contract=off # the interpreter defines each rounding
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict> # GCC 12 warns of plain string sums
  $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage> # it takes a unity build's files for headers
  $<$<CONFIG:>:-O2> # for a host project that names no build type
  $<$<BOOL:${QUANTJIT_WERROR}>:-Werror>)

if(WIN32)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}) # a program finds a DLL only beside itself
endif()

include(GNUInstallDirs)
find_package(Threads REQUIRED)
find_package(PkgConfig QUIET)
find_package(fmt QUIET)
find_package(xbyak QUIET)
find_package(nlohmann_json QUIET)
# Only its headers are used, since a host may hold another version of its library.
find_path(TOMLPLUSPLUS_INCLUDE_DIR toml++/toml.h)
find_path(HIGHWAY_INCLUDE_DIR hwy/highway.h)
# Debian's CMake package for cpuinfo is broken.
if(PkgConfig_FOUND)
  pkg_check_modules(cpuinfo QUIET libcpuinfo)
endif()
foreach(found fmt_FOUND xbyak_FOUND nlohmann_json_FOUND TOMLPLUSPLUS_INCLUDE_DIR HIGHWAY_INCLUDE_DIR cpuinfo_FOUND)
  if(NOT ${found})
    string(REGEX MATCH "^[^_]+" name ${found})
    string(TOLOWER ${name} name)
    message(FATAL_ERROR "quantjit needs ${name}. On Debian: apt install pkg-config libfmt-dev "
                        "libxbyak-dev libhwy-dev libtomlplusplus-dev libcpuinfo-dev nlohmann-json3-dev")
  endif()
endforeach()

# Lets those who link `target` include these files and folders, and no others.
function(quantjit_expose target)
  set(include_root ${CMAKE_CURRENT_BINARY_DIR}/include)
  foreach(path ${ARGN})
    cmake_path(GET path PARENT_PATH folder)
    file(MAKE_DIRECTORY ${include_root}/${folder})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${path} ${include_root}/${path} SYMBOLIC)
  endforeach()
  target_include_directories(${target} PUBLIC ${include_root})
endfunction()

# For code that runtime/CMakeLists.txt merges into one object.
function(quantjit_mergeable target)
  # Either would keep its symbols from being made local.
  target_compile_options(${target} PRIVATE -fno-lto $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
  # Once the objects are merged, Clang's ASan would otherwise register their globals many times.
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 15)
    target_compile_options(${target} PRIVATE
      "SHELL:-Wno-unused-command-line-argument -fno-sanitize-address-globals-dead-stripping")
  endif()
endfunction()

# A layer sees only its own folder and those of the layers that it links, so
# system <- formats <- jit <- dispatch <- runtime holds by construction.
function(quantjit_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  list(FILTER sources EXCLUDE REGEX "^(hosts|system)/") # these have targets of their own
  add_library(quantjit_${name} OBJECT ${sources})
  quantjit_expose(quantjit_${name} ${name})
  quantjit_mergeable(quantjit_${name})
endfunction()

add_subdirectory(runtime/system)
add_subdirectory(formats)
add_subdirectory(jit)
add_subdirectory(dispatch)
add_subdirectory(runtime)
if(QUANTJIT_BUILD_BENCH)
  add_subdirectory(bench)
endif()
if(SKBUILD)
  include(runtime/package/wheel.cmake)
endif()
if(QUANTJIT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(QUANTJIT_BUILD_FUZZERS)
  add_subdirectory(tests/fuzz)
endif()
