quantjit_layer(dispatch)
target_include_directories(quantjit_dispatch SYSTEM PRIVATE ${cpuinfo_INCLUDE_DIRS})
target_link_libraries(quantjit_dispatch PUBLIC quantjit_jit PRIVATE ${cpuinfo_LINK_LIBRARIES} xbyak::xbyak)
