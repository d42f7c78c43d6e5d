find_package(benchmark REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(zydis REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(jitbench ${sources})
target_include_directories(jitbench PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(jitbench PRIVATE
  quantjit::quantjit
  benchmark::benchmark CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json
  Threads::Threads Zydis::Zydis ${CMAKE_DL_LIBS})
set_target_properties(jitbench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                      INSTALL_RPATH "$ORIGIN/${QUANTJIT_LIBRARIES_FROM_PROGRAMS}")
# Argument parsing needs no speed, and optimizing CLI11 doubles its compile time.
file(GLOB cli_sources cli/*.cpp)
set_source_files_properties(${cli_sources} PROPERTIES COMPILE_OPTIONS -O0)

if(QUANTJIT_INSTALL)
  install(TARGETS jitbench)
endif()
