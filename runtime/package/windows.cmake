# A toolchain file, which windows-tools copies beside what it installs. The compiler is Clang, since
# GCC misaligns AVX vectors on Windows' stack. The C++ library is GCC's, since it reads every narrow
# path as UTF-8, whatever the host's code page.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(triple x86_64-w64-mingw32)
set(c_runtime ${CMAKE_CURRENT_LIST_DIR}/mingw/${triple}/sysroot/usr)
set(libraries ${CMAKE_CURRENT_LIST_DIR}/libraries/prefix)
file(GLOB cxx_runtime ${CMAKE_CURRENT_LIST_DIR}/mingw/lib/gcc/${triple}/*)

set(CMAKE_C_COMPILER clang-22)
set(CMAKE_CXX_COMPILER clang++-22)
set(CMAKE_RC_COMPILER llvm-windres-22)
set(CMAKE_C_COMPILER_TARGET ${triple})
set(CMAKE_CXX_COMPILER_TARGET ${triple})
# MinGW's intrin.h includes a header that Clang has deprecated.
set(CMAKE_C_FLAGS_INIT "--sysroot=${c_runtime} -isystem ${libraries}/include -D_WIN32_WINNT=0x0A00 -D_CLANG_DISABLE_CRT_DEPRECATION_WARNINGS")
set(CMAKE_CXX_FLAGS_INIT "${CMAKE_C_FLAGS_INIT} -isystem ${cxx_runtime}/include/c++ -isystem ${cxx_runtime}/include/c++/${triple} -isystem ${cxx_runtime}/include/c++/backward")
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-fuse-ld=lld -static -L${cxx_runtime} -L${libraries}/lib")
endforeach()

list(APPEND CMAKE_FIND_ROOT_PATH ${libraries})
list(APPEND CMAKE_PREFIX_PATH ${libraries})
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
foreach(kind LIBRARY INCLUDE PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(ENV{PKG_CONFIG_LIBDIR} ${libraries}/lib/pkgconfig)
