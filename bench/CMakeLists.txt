find_package(benchmark REQUIRED)
find_package(CLI11 REQUIRED)
find_package(zydis REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
list(REMOVE_ITEM sources ${cli_sources})

add_library(jitbench_commands OBJECT ${sources})
target_include_directories(jitbench_commands PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(jitbench_commands PUBLIC quantjit::quantjit quantjit_system
  benchmark::benchmark nlohmann_json::nlohmann_json Zydis::Zydis)

# Argument parsing needs no speed, and optimizing CLI11 doubles its compile time.
add_executable(jitbench ${cli_sources})
target_compile_options(jitbench PRIVATE -O0)
target_link_libraries(jitbench PRIVATE jitbench_commands CLI11::CLI11)
set_target_properties(jitbench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                      INSTALL_RPATH "$ORIGIN/${QUANTJIT_LIBRARIES_FROM_PROGRAMS}")

if(QUANTJIT_INSTALL)
  install(TARGETS jitbench)
endif()
