quantjit_layer(jit)
target_link_libraries(quantjit_jit PUBLIC quantjit_formats PRIVATE xbyak::xbyak)
