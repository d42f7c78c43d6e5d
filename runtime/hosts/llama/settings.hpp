// The plug-in's environment variables.
#pragma once

#include <cstdint>
#include <optional>
#include <quantjit/quantjit.hpp>
#include <string>

namespace quantjit::llama {

struct Settings {
  // Throws if a variable holds anything unknown.
  Settings();

  Activations mode;
  bool fuses;
  bool checks;
  bool is_required;
  bool is_verbose;
  bool serves_attention;
  bool yields_to_amx;
  // All weights that it serves are prepacked up to so many bytes. Without a figure, those that pay.
  std::optional<std::uint64_t> prepack_bytes;
  std::string prepack_text;  // as the user wrote it
  bool copies_early;         // the late copies are made during the load instead
};

// What QUANTJIT_TYPES says that GGUF type ids mean. Throws if it holds anything unknown.
using TypeChoices = std::vector<std::pair<std::int64_t, Format>>;
TypeChoices type_choices();

}  // namespace quantjit::llama
