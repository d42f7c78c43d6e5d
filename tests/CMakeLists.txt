find_package(Boost REQUIRED COMPONENTS unit_test_framework)
find_package(nlohmann_json REQUIRED)
find_package(zydis REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp *.c support/*.cpp)
add_executable(quantjit_tests ${sources})
target_include_directories(quantjit_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(quantjit_tests PRIVATE QUANTJIT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# Tests spend their time in the library, so they are built for a quick compile.
target_compile_options(quantjit_tests PRIVATE -O1)
target_link_libraries(quantjit_tests PRIVATE
  quantjit_formats quantjit_jit quantjit_dispatch quantjit_runtime
  Boost::unit_test_framework nlohmann_json::nlohmann_json Zydis::Zydis Threads::Threads)

# NAME_test.cpp holds the suite NAME.
file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(TRANSFORM suites REPLACE "_test.cpp" "")
foreach(suite ${suites})
  add_test(NAME ${suite} COMMAND quantjit_tests --run_test=${suite} --log_level=message --color_output=no)
endforeach()

add_test(NAME transpose COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only
         -I${PROJECT_SOURCE_DIR}/runtime/include -DTRANSPOSE ${CMAKE_CURRENT_SOURCE_DIR}/transpose.cpp)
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

if(TARGET jitbench)
  find_program(PYTEST NAMES pytest-3 pytest)
  if(PYTEST)
    add_test(NAME cli COMMAND ${PYTEST} -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/cli)
    set_tests_properties(cli PROPERTIES ENVIRONMENT "JITBENCH=$<TARGET_FILE:jitbench>")
  else()
    message(STATUS "Skipping the tests of jitbench: pytest is not installed")
  endif()
endif()
