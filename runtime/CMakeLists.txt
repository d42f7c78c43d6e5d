quantjit_layer(runtime)
target_include_directories(quantjit_runtime PUBLIC include)
target_compile_definitions(quantjit_runtime PRIVATE QUANTJIT_VERSION="${PROJECT_VERSION}")
# Only Highway's headers are used, for the two targets that an ISA can ask for.
target_include_directories(quantjit_runtime SYSTEM PRIVATE ${HIGHWAY_INCLUDE_DIR})
set_source_files_properties(simd/targets.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_DEFINITIONS
  "HWY_DISABLED_TARGETS=~(HWY_AVX2|HWY_AVX3|HWY_SCALAR|HWY_EMU128);HWY_COMPILE_ALL_ATTAINABLE;HWY_DISABLE_PCLMUL_AES;HWY_IS_DEBUG_BUILD=0")
target_link_libraries(quantjit_runtime PUBLIC quantjit_dispatch PRIVATE nlohmann_json::nlohmann_json)

# The library is one object in which only the C API is global. So even a static link cannot mix its
# Xbyak or toml++ with a host's.
set(layers quantjit_system quantjit_formats quantjit_jit quantjit_dispatch quantjit_runtime)
list(TRANSFORM layers REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
if(WIN32)
  # Here it is always a DLL, which exports what the headers declare.
  file(GLOB_RECURSE headers include/*.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
  set(exports "LIBRARY quantjit.dll\nEXPORTS\n")
  foreach(header ${headers})
    file(READ ${header} text)
    string(REGEX MATCHALL "\nQJ_API [^(]+" declarations "${text}")
    list(TRANSFORM declarations REPLACE ".*[ \n]" "")
    list(TRANSFORM declarations APPEND "\n")
    string(APPEND exports ${declarations})
  endforeach()
  file(CONFIGURE OUTPUT quantjit.def CONTENT "${exports}")
  add_library(quantjit SHARED ${CMAKE_CURRENT_BINARY_DIR}/quantjit.def)
  target_link_libraries(quantjit PRIVATE ${layers})
  # The names that MSVC expects.
  set_target_properties(quantjit PROPERTIES PREFIX "" IMPORT_PREFIX "" IMPORT_SUFFIX .lib)
else()
  # With Clang, CMAKE_LINKER may be an lld that cannot dissolve section groups.
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-prog-name=ld.bfd OUTPUT_VARIABLE gnu_linker
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  add_custom_command(OUTPUT quantjit.o DEPENDS ${layers} ${objects} COMMAND_EXPAND_LISTS VERBATIM
    COMMAND ${gnu_linker} -r --force-group-allocation -o layers.o ${objects}
    COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=qj_* layers.o quantjit.o)

  add_library(quantjit ${CMAKE_CURRENT_BINARY_DIR}/quantjit.o)
  target_link_libraries(quantjit PRIVATE $<BUILD_INTERFACE:fmt::fmt> $<INSTALL_INTERFACE:fmt>
                        ${cpuinfo_LINK_LIBRARIES} pthread ${CMAKE_DL_LIBS} $<$<NOT:$<BOOL:${BUILD_SHARED_LIBS}>>:stdc++> m)
endif()
add_library(quantjit::quantjit ALIAS quantjit)
target_include_directories(quantjit INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
# A project in plain C has no C++ compiler to ask this of.
target_compile_features(quantjit INTERFACE $<$<BOOL:$<CXX_COMPILER_ID>>:cxx_std_20>)
set_target_properties(quantjit PROPERTIES LINKER_LANGUAGE CXX VERSION ${PROJECT_VERSION} SOVERSION 0)

file(RELATIVE_PATH libraries_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(QUANTJIT_LIBRARIES_FROM_PROGRAMS ${libraries_from_programs} PARENT_SCOPE)

if(QUANTJIT_BUILD_LLAMA)
  add_subdirectory(hosts/llama)
endif()
if(PROJECT_IS_TOP_LEVEL AND BUILD_SHARED_LIBS AND NOT WIN32)
  add_subdirectory(hosts/python)
endif()
if(QUANTJIT_INSTALL)
  add_subdirectory(package)
endif()
