find_package(benchmark REQUIRED)
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)

add_executable(jitbench
  main.cpp
  checks/cross_check.cpp
  checks/verdict.cpp
  commands/bench.cpp
  commands/dequant.cpp
  commands/matmul.cpp
  commands/overview.cpp
  commands/verify.cpp
  inputs/activations.cpp
  inputs/model.cpp
  inputs/settings.cpp
  inputs/weight_source.cpp
  io/input_file.cpp
  io/npy.cpp
  io/output_file.cpp
  io/progress.cpp
  io/table.cpp
  io/terminal.cpp
  peers/ggml_library.cpp
  peers/ggml_product.cpp
  peers/peer.cpp
  timing/compare.cpp
  timing/contender.cpp
  timing/measure.cpp
  timing/quantjit_contender.cpp
  timing/result_json.cpp
  timing/result_table.cpp)
target_include_directories(jitbench PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(jitbench PRIVATE
  quantjit::quantjit
  benchmark::benchmark CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json
  Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(jitbench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Argument parsing needs no speed, and optimizing CLI11 doubles its compile time.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
