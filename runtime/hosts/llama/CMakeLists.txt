file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(FILTER sources EXCLUDE REGEX "^(backend|launcher)/")
# Of the library itself it can link only the public API, so it has its own copy of the GGUF reader.
add_library(quantjit-llama MODULE ${sources} ${PROJECT_SOURCE_DIR}/runtime/files/gguf/header.cpp)
target_link_libraries(quantjit-llama PRIVATE quantjit::quantjit)
set_target_properties(quantjit-llama PROPERTIES INSTALL_RPATH "$ORIGIN/..")

add_library(quantjit-backend MODULE backend/backend.cpp backend/waiting.cpp abi/functions.cpp)
set(modules quantjit-llama quantjit-backend)
file(GLOB sources CONFIGURE_DEPENDS launcher/*.cpp)
add_executable(quantjit-run ${sources})

foreach(target ${modules} quantjit-run)
  target_link_libraries(${target} PRIVATE quantjit_system)
endforeach()
if(WIN32)
  set(module_folder ${CMAKE_INSTALL_BINDIR}) # beside the library
  set_target_properties(${modules} PROPERTIES PREFIX "")
  # std::call_once and std::async share variables with GCC's library, which has them in this form.
  set_property(TARGET ${modules} APPEND PROPERTY COMPILE_OPTIONS $<$<CXX_COMPILER_ID:Clang>:-femulated-tls>)
else()
  set(module_folder ${CMAKE_INSTALL_LIBDIR}/quantjit)
  set_property(TARGET ${modules} APPEND PROPERTY LINK_OPTIONS
    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/attach/plugin.map" LINKER:--no-undefined)
  add_library(quantjit-preload MODULE attach/preload.c attach/messages.c attach/guards.c)
  target_compile_definitions(quantjit-preload PRIVATE _GNU_SOURCE QUANTJIT_PLUGIN_FILE="$<TARGET_FILE_NAME:quantjit-llama>")
  target_link_libraries(quantjit-preload PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  list(APPEND modules quantjit-preload)
  set(hook_file $<TARGET_FILE_NAME:quantjit-preload>)
  set(ggml_prefix lib)
endif()
add_dependencies(quantjit-run ${modules})

set(library_file $<TARGET_FILE_NAME:quantjit>)
if(BUILD_SHARED_LIBS AND NOT WIN32)
  set(library_file $<TARGET_SONAME_FILE_NAME:quantjit>)
endif()
set_property(TARGET quantjit-backend quantjit-run APPEND PROPERTY COMPILE_DEFINITIONS
  QUANTJIT_LIBRARY_FILE="${library_file}"
  QUANTJIT_PLUGIN_FILE="$<TARGET_FILE_NAME:quantjit-llama>"
  QUANTJIT_BACKEND_FILE="$<TARGET_FILE_NAME:quantjit-backend>"
  QUANTJIT_GGML_PREFIX="${ggml_prefix}"
  QUANTJIT_MODULE_SUFFIX="${CMAKE_SHARED_MODULE_SUFFIX}")
target_compile_definitions(quantjit-run PRIVATE
  QUANTJIT_HOOK_FILE="${hook_file}"
  QUANTJIT_PROGRAM_SUFFIX="${CMAKE_EXECUTABLE_SUFFIX}"
  QUANTJIT_INSTALLED_FOLDER="$<$<NOT:$<BOOL:${WIN32}>>:${libraries_from_programs}/quantjit>"
  QUANTJIT_VERSION="${PROJECT_VERSION}")

set_property(TARGET ${modules} quantjit-run APPEND PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_SOURCE_DIR})
set_target_properties(${modules} quantjit-run PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(QUANTJIT_INSTALL)
  install(TARGETS quantjit-run)
  install(TARGETS ${modules} LIBRARY DESTINATION ${module_folder})
endif()
