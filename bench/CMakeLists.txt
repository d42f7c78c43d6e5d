find_package(benchmark REQUIRED)
find_package(CLI11 REQUIRED)
find_package(zydis REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)
list(REMOVE_ITEM sources ${cli_sources})

# Argument parsing needs no speed, and optimizing CLI11 doubles its compile time.
add_library(jitbench_cli OBJECT ${cli_sources})
target_compile_options(jitbench_cli PRIVATE -O0)
target_include_directories(jitbench_cli PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(jitbench_cli PUBLIC quantjit::quantjit fmt::fmt PRIVATE CLI11::CLI11)

add_executable(jitbench ${sources})
# For a few inline helpers. Of the library itself, it can link only the public API.
target_include_directories(jitbench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(jitbench PRIVATE
  jitbench_cli benchmark::benchmark nlohmann_json::nlohmann_json Threads::Threads Zydis::Zydis ${CMAKE_DL_LIBS})
set_target_properties(jitbench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                      INSTALL_RPATH "$ORIGIN/${QUANTJIT_LIBRARIES_FROM_PROGRAMS}")

if(QUANTJIT_INSTALL)
  install(TARGETS jitbench)
endif()
