# With PYTHONPATH=build/python, the module runs on the library of this build.
set(module ${PROJECT_BINARY_DIR}/python/quantjit)
file(MAKE_DIRECTORY ${module}/torch)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/quantjit quantjit/*.py quantjit/py.typed)
foreach(source ${sources})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/quantjit/${source} ${module}/${source} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/runtime/libquantjit.so ${module}/libquantjit.so.0 SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/runtime/include ${module}/include SYMBOLIC)
