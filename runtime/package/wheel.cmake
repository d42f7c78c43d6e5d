# What a wheel has beside the module's sources, all in the module's folder.
set(in_wheel DESTINATION quantjit COMPONENT wheel EXCLUDE_FROM_ALL)
set_property(TARGET jitbench quantjit-llama APPEND PROPERTY INSTALL_RPATH "$ORIGIN")
install(TARGETS jitbench quantjit-run quantjit-llama quantjit-preload RUNTIME ${in_wheel} LIBRARY ${in_wheel})
# A wheel holds no symbolic links.
install(PROGRAMS $<TARGET_FILE:quantjit> RENAME $<TARGET_SONAME_FILE_NAME:quantjit> ${in_wheel})
if(QUANTJIT_LICENSES)
  install(DIRECTORY ${QUANTJIT_LICENSES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses COMPONENT wheel EXCLUDE_FROM_ALL)
endif()
