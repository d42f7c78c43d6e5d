if(WIN32)
  # The machine's own Boost, without the headers that lie beside it.
  find_path(BOOST_HEADERS boost/test/unit_test.hpp REQUIRED NO_CMAKE_FIND_ROOT_PATH PATHS /usr/include)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/include)
  file(CREATE_LINK ${BOOST_HEADERS}/boost ${CMAKE_CURRENT_BINARY_DIR}/include/boost SYMBOLIC)
  add_library(boost_test STATIC windows/boost.cpp)
  target_include_directories(boost_test SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR}/include)
  target_compile_options(boost_test PRIVATE -O0)
  add_library(Boost::unit_test_framework ALIAS boost_test)
  set(foreign_suites "/(on_linux|mutation|amx)_test") # the last two need forks
else()
  find_package(Boost REQUIRED COMPONENTS unit_test_framework)
  set(foreign_suites "/on_windows_test")
endif()
find_package(nlohmann_json REQUIRED)
find_package(zydis REQUIRED)

# LAYER/NAME_test.cpp holds the suite NAME.
set(QUANTJIT_TEST_SUITES "*" CACHE STRING "The C++ suites to build")
list(TRANSFORM QUANTJIT_TEST_SUITES REPLACE ".+" "*/\\0_test.cpp" OUTPUT_VARIABLE patterns)
file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${patterns})
list(FILTER suites EXCLUDE REGEX ${foreign_suites})
string(TOLOWER ${CMAKE_SYSTEM_NAME} port)
file(GLOB sources CONFIGURE_DEPENDS runtime/*.c data/stored/*/*.c support/*.cpp support/${port}/*.cpp)
add_executable(quantjit_tests runtime/transpose.cpp ${suites} ${sources})
target_include_directories(quantjit_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(quantjit_tests PRIVATE QUANTJIT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
set_source_files_properties(support/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Tests spend their time in the library, so they are built for a quick compile.
target_compile_options(quantjit_tests PRIVATE $<IF:$<CONFIG:Sanitize>,-O0,-Og>)
set_source_files_properties(support/slow_search.cpp PROPERTIES COMPILE_OPTIONS -O3)
target_link_libraries(quantjit_tests PRIVATE
  quantjit_formats quantjit_jit quantjit_dispatch quantjit_runtime
  Boost::unit_test_framework nlohmann_json::nlohmann_json Zydis::Zydis Threads::Threads)

list(TRANSFORM suites REPLACE ".*/|_test.cpp" "")
foreach(suite ${suites})
  add_test(NAME ${suite} COMMAND quantjit_tests --run_test=${suite} --log_level=message --color_output=no)
  set_tests_properties(${suite} PROPERTIES LABELS suite)
endforeach()

# The suites link the layers, so this is what runs the merged library under a sanitizer.
add_executable(custom_format ${PROJECT_SOURCE_DIR}/docs/examples/custom_format.cpp)
target_link_libraries(custom_format PRIVATE quantjit::quantjit)
add_test(NAME example COMMAND custom_format)
set_tests_properties(example PROPERTIES LABELS suite PASS_REGULAR_EXPRESSION "^-16 -64\n$")

add_executable(turbo_cache ${PROJECT_SOURCE_DIR}/docs/examples/turbo_cache.cpp)
target_link_libraries(turbo_cache PRIVATE quantjit::quantjit)
add_test(NAME cache_example COMMAND turbo_cache)
set_tests_properties(cache_example PROPERTIES LABELS suite PASS_REGULAR_EXPRESSION "^sought 42 and found 4[012]\\.")

# tests/hosts/torch compares it with transformers.
add_executable(decoder ${PROJECT_SOURCE_DIR}/docs/examples/decoder.c)
target_link_libraries(decoder PRIVATE quantjit::quantjit m)

if(TARGET jitbench)
  add_executable(tuner_tests cli/tuner.cpp)
  target_compile_options(tuner_tests PRIVATE -O0)
  target_link_libraries(tuner_tests PRIVATE jitbench_commands Boost::unit_test_framework)
  add_test(NAME tuner COMMAND tuner_tests --log_level=message --color_output=no)
endif()

if(WIN32)
  return() # tests/windows/run has the rest
endif()

add_test(NAME transpose COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only
         -I${PROJECT_SOURCE_DIR}/runtime/include -DTRANSPOSE ${CMAKE_CURRENT_SOURCE_DIR}/runtime/transpose.cpp)
set_tests_properties(transpose PROPERTIES PASS_REGULAR_EXPRESSION "error: static.assert.*no transpose.*matmulWT")

find_program(QEMU qemu-x86_64)
if(QEMU)
  add_test(NAME haswell COMMAND ${QEMU} -cpu Haswell $<TARGET_FILE:quantjit_tests>
           --run_test=kernels/match_the_interpreter:cpu)
  add_test(NAME nehalem COMMAND ${QEMU} -cpu Nehalem $<TARGET_FILE:quantjit_tests>
           --run_test=golden,cpu,numerics)
  set_tests_properties(haswell PROPERTIES ENVIRONMENT "QUANTJIT_TEST_BEST_ISA=avx2;QUANTJIT_TEST_QUICK=1")
  set_tests_properties(nehalem PROPERTIES ENVIRONMENT "QUANTJIT_TEST_BEST_ISA=scalar;QUANTJIT_TEST_QUICK=1")
else()
  message(STATUS "Skipping the tests on older CPUs: qemu-x86_64 (qemu-user) is not installed")
endif()

function(add_python_test folder)
  get_filename_component(name ${folder} NAME)
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/python -m pytest -q -rs -p no:cacheprovider
           ${CMAKE_CURRENT_SOURCE_DIR}/${folder})
  set_tests_properties(${name} PROPERTIES FIXTURES_REQUIRED python ENVIRONMENT "${ARGN}")
endfunction()

add_test(NAME python_packages COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/python -c "import gguf, pytest")
set_tests_properties(python_packages PROPERTIES FIXTURES_SETUP python)
if(TARGET jitbench)
  add_python_test(cli JITBENCH=$<TARGET_FILE:jitbench>)
endif()
if(TARGET quantjit-run)
  add_python_test(hosts/llama QUANTJIT_RUN=$<TARGET_FILE:quantjit-run>)
endif()
if(BUILD_SHARED_LIBS)
  add_python_test(hosts/python PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endif()
if(BUILD_SHARED_LIBS AND QUANTJIT_INSTALL AND TARGET jitbench AND TARGET quantjit-run)
  add_python_test(package QUANTJIT_BUILD=${PROJECT_BINARY_DIR})
endif()
