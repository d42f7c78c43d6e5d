quantjit_layer(dispatch cpu.cpp cross_check.cpp executable.cpp kernel.cpp table.cpp tuning.cpp)
target_link_libraries(quantjit_dispatch PUBLIC quantjit_jit PRIVATE PkgConfig::cpuinfo xbyak::xbyak)
