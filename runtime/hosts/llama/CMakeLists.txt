file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/launcher.cpp$")
# Of the library itself it can link only the public API, so it has its own copy of the GGUF reader.
add_library(quantjit-llama MODULE ${sources} ${PROJECT_SOURCE_DIR}/runtime/files/gguf/header.cpp)
target_include_directories(quantjit-llama PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(quantjit-llama PRIVATE quantjit::quantjit quantjit_system)
target_link_options(quantjit-llama PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/attach/plugin.map" LINKER:--no-undefined)

add_library(quantjit-preload MODULE attach/preload.c attach/messages.c attach/guards.c)
target_include_directories(quantjit-preload PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(quantjit-preload PRIVATE _GNU_SOURCE QUANTJIT_PLUGIN_FILE="$<TARGET_FILE_NAME:quantjit-llama>")
target_link_libraries(quantjit-preload PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

add_executable(quantjit-run attach/launcher.cpp)
target_include_directories(quantjit-run PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(quantjit-run PRIVATE
  QUANTJIT_HOOK_FILE="$<TARGET_FILE_NAME:quantjit-preload>"
  QUANTJIT_INSTALLED_FOLDER="${libraries_from_programs}/quantjit"
  QUANTJIT_VERSION="${PROJECT_VERSION}")
target_link_libraries(quantjit-run PRIVATE quantjit_system)
add_dependencies(quantjit-run quantjit-llama quantjit-preload)

set_target_properties(quantjit-llama quantjit-preload quantjit-run PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set_target_properties(quantjit-llama PROPERTIES INSTALL_RPATH "$ORIGIN/..")

if(QUANTJIT_INSTALL)
  install(TARGETS quantjit-run)
  install(TARGETS quantjit-llama quantjit-preload LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/quantjit)
endif()
