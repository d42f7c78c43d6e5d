quantjit_layer(dispatch)
target_link_libraries(quantjit_dispatch PUBLIC quantjit_jit
                      PRIVATE PkgConfig::cpuinfo tomlplusplus::tomlplusplus xbyak::xbyak)
