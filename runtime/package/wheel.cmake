# What a wheel has beside the module's sources, all in the module's folder.
set(in_wheel DESTINATION quantjit COMPONENT wheel EXCLUDE_FROM_ALL)
set_property(TARGET jitbench quantjit-llama APPEND PROPERTY INSTALL_RPATH "$ORIGIN")
install(TARGETS jitbench quantjit-run quantjit-llama quantjit-backend quantjit-preload RUNTIME ${in_wheel} LIBRARY ${in_wheel})
# The module reads its structs from these.
install(DIRECTORY runtime/include ${in_wheel} FILES_MATCHING PATTERN *.h)
# A wheel holds no symbolic links. CMake does not strip what it installs as a plain file.
install(PROGRAMS $<TARGET_FILE:quantjit> RENAME $<TARGET_SONAME_FILE_NAME:quantjit> ${in_wheel})
install(CODE "execute_process(COMMAND \"${CMAKE_STRIP}\" \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/quantjit/$<TARGET_SONAME_FILE_NAME:quantjit>\" COMMAND_ERROR_IS_FATAL ANY)"
        COMPONENT wheel EXCLUDE_FROM_ALL)
if(QUANTJIT_LICENSES)
  install(DIRECTORY ${QUANTJIT_LICENSES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses COMPONENT wheel EXCLUDE_FROM_ALL)
endif()
