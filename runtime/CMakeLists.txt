quantjit_layer(runtime
  api/boundary.cpp api/formats.cpp api/gguf.cpp api/matmul.cpp api/weights.cpp
  gguf/header.cpp gguf/mapped_file.cpp gguf/model.cpp gguf/type_resolver.cpp
  buffer.cpp context.cpp cpu_quota.cpp job.cpp scratch.cpp strips.cpp thread_pool.cpp weights.cpp)
target_include_directories(quantjit_runtime PUBLIC include)
target_compile_definitions(quantjit_runtime PRIVATE QUANTJIT_VERSION="${PROJECT_VERSION}")
target_link_libraries(quantjit_runtime PUBLIC quantjit_dispatch PRIVATE ${PTHREADPOOL_LIBRARY} Threads::Threads)

add_library(quantjit)
add_library(quantjit::quantjit ALIAS quantjit)
target_link_libraries(quantjit PRIVATE quantjit_formats quantjit_jit quantjit_dispatch quantjit_runtime)
target_include_directories(quantjit PUBLIC include)
set_target_properties(quantjit PROPERTIES LINKER_LANGUAGE CXX VERSION ${PROJECT_VERSION} SOVERSION 0)
