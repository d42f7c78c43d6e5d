quantjit_layer(jit
  activation_packer.cpp assembler.cpp bit_source.cpp builder.cpp dot_plan.cpp field_decoder.cpp
  frame.cpp kernel_plan.cpp multiplier.cpp operand_decoder.cpp program.cpp register_allocator.cpp)
target_link_libraries(quantjit_jit PUBLIC quantjit_formats PRIVATE xbyak::xbyak)
