# The lowest layer. Its headers are portable, and each operating system has a folder that defines them.
string(TOLOWER ${CMAKE_SYSTEM_NAME} port)
if(NOT IS_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/${port})
  message(FATAL_ERROR "quantjit has no port to ${CMAKE_SYSTEM_NAME}; one would lie in runtime/system/${port}")
endif()
file(GLOB sources CONFIGURE_DEPENDS *.cpp ${port}/*.cpp)
add_library(quantjit_system STATIC ${sources})
quantjit_mergeable(quantjit_system)
target_link_libraries(quantjit_system PUBLIC fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
if(WIN32)
  # Xbyak includes windows.h too.
  target_compile_definitions(quantjit_system PUBLIC NOMINMAX NOGDI WIN32_LEAN_AND_MEAN)
  target_link_libraries(quantjit_system PUBLIC ntdll)
  target_link_options(quantjit_system INTERFACE LINKER:--wrap=__gthr_win32_create) # see thread_start.cpp
  target_link_options(quantjit_system INTERFACE "$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:\
LINKER:-Xlink=-manifest:embed,-Xlink=-manifestuac:no,-Xlink=-manifestinput:${CMAKE_CURRENT_SOURCE_DIR}/windows/program.manifest>")
endif()

# Beside the public API, this is all that the hosts and bench/ may include.
quantjit_expose(quantjit_system runtime/system
  formats/arithmetic.hpp formats/control_characters.hpp formats/error.hpp formats/half.hpp formats/range.hpp
  runtime/files/checkpoint/python_json.hpp runtime/files/gguf/header.hpp)
