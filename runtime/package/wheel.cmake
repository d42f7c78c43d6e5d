# What a wheel has beside the module's sources, all in the module's folder.
set(in_wheel DESTINATION quantjit COMPONENT wheel EXCLUDE_FROM_ALL)
foreach(target jitbench quantjit-run quantjit-llama quantjit-backend quantjit-preload)
  if(TARGET ${target}) # not every system has all
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "$ORIGIN")
    install(TARGETS ${target} RUNTIME ${in_wheel} LIBRARY ${in_wheel})
  endif()
endforeach()
# The module reads its structs from these.
install(DIRECTORY runtime/include ${in_wheel} FILES_MATCHING PATTERN *.h)
if(WIN32)
  install(TARGETS quantjit RUNTIME ${in_wheel} ARCHIVE COMPONENT unused EXCLUDE_FROM_ALL)
else()
  # A wheel holds no symbolic links. CMake does not strip what it installs as a plain file.
  install(PROGRAMS $<TARGET_FILE:quantjit> RENAME $<TARGET_SONAME_FILE_NAME:quantjit> ${in_wheel})
  install(CODE "execute_process(COMMAND \"${CMAKE_STRIP}\" \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/quantjit/$<TARGET_SONAME_FILE_NAME:quantjit>\" COMMAND_ERROR_IS_FATAL ANY)"
          COMPONENT wheel EXCLUDE_FROM_ALL)
endif()
if(QUANTJIT_LICENSES)
  install(DIRECTORY ${QUANTJIT_LICENSES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses COMPONENT wheel EXCLUDE_FROM_ALL)
endif()
