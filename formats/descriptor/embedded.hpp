// The files of builtin/, interleaved/, schemes/ and tables/, which the build copies into the
// library.
#pragma once

#include <span>
#include <string_view>

namespace qj {

struct EmbeddedFile {
  std::string_view name;  // without ".toml"
  std::string_view text;
};

std::span<const EmbeddedFile> embedded_builtin();
std::span<const EmbeddedFile> embedded_interleaved();
std::span<const EmbeddedFile> embedded_schemes();
std::span<const EmbeddedFile> embedded_tables();

}  // namespace qj
