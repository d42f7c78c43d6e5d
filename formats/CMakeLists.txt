set(embedded "#include \"formats/embedded.hpp\"\n")
foreach(folder builtin tables)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*.toml)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  string(APPEND embedded "std::span<const qj::EmbeddedFile> qj::embedded_${folder}() {\n"
         "static constexpr EmbeddedFile files[] = {\n")
  foreach(file ${files})
    get_filename_component(name ${file} NAME_WE)
    file(READ ${file} text)
    string(APPEND embedded "{\"${name}\", R\"toml(${text})toml\"},\n")
  endforeach()
  string(APPEND embedded "};\nreturn files;\n}\n")
endforeach()
file(GENERATE OUTPUT embedded.cpp CONTENT "${embedded}")

quantjit_layer(formats
  catalog.cpp descriptor.cpp expression.cpp field.cpp format.cpp integer_form.cpp interpreter.cpp
  matrix.cpp panel_layout.cpp panel_moves.cpp repack.cpp sample.cpp slices.cpp toml_reader.cpp
  transform.cpp ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp)
target_link_libraries(quantjit_formats PUBLIC fmt::fmt-header-only PRIVATE tomlplusplus::tomlplusplus)
