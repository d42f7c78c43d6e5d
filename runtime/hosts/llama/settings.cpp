#include "settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <sstream>
#include "attach/entry.h"
#include "runtime/system/environment.hpp"

namespace quantjit::llama {
namespace {

constexpr std::string_view kEarly = "early";

[[noreturn]] void refuse(const char* variable, const char* choices) {
  throw std::runtime_error(fmt::format("{} is '{}'; set it to {}", variable,
                                       qj::environment_variable(variable), choices));
}

Activations activations_in(const char* variable) {
  const std::string text = qj::environment_variable(variable);
  if (text.empty()) return Activations::automatic;
  for (int mode = 0; mode <= QJ_ACTIVATIONS_AUTO; ++mode) {
    if (qj::equal_ignoring_case(text, qj_activations_name(static_cast<qj_activations>(mode))))
      return static_cast<Activations>(mode);
  }
  refuse(variable, "auto, i8, i16, bf16, w12a12, w8a8, w7a7 or f32");
}

bool is_left_on(const char* variable) {
  const std::string text = qj::environment_variable(variable);
  if (!text.empty() && text != "0" && text != "1") refuse(variable, "0 or 1");
  return text != "0";
}

std::optional<std::uint64_t> bytes_in(const char* variable) {
  const std::string text = qj::environment_variable(variable);
  if (text.empty() || text == kEarly) return {};
  if (text == "0") return 0;
  if (text == "1") return std::numeric_limits<std::uint64_t>::max();
  // A number, and a binary unit in any of its spellings.
  double count = 0;
  const char* unit =
      std::from_chars(text.data(), text.data() + text.size(), count, std::chars_format::fixed).ptr;
  const bool has_count = unit != text.data() && count >= 0;
  while (*unit == ' ') ++unit;
  const std::size_t power = std::string_view("KMGT").find(static_cast<char>(std::toupper(*unit)));
  const auto ends_with = [&](const char* ending) {
    return qj::equal_ignoring_case(unit + 1, ending);
  };
  if (has_count && power != std::string_view::npos &&
      std::ranges::any_of(std::array{"", "B", "i", "iB"}, ends_with)) {
    const double bytes = count * std::pow(1024, power + 1);
    if (bytes < 0x1p64) return static_cast<std::uint64_t>(bytes);
  }
  refuse(variable, "0 for none, 1 for all, early, or a size such as 512MiB or 8G");
}

}  // namespace

Settings::Settings()
    : mode(activations_in("QUANTJIT_ACT")),
      fuses(is_left_on("QUANTJIT_FUSE")),
      checks(qj::switched_on("QUANTJIT_CHECK")),
      is_required(qj::switched_on(QUANTJIT_REQUIRE_VARIABLE)),
      is_verbose(qj::switched_on("QUANTJIT_VERBOSE")),
      serves_attention(is_left_on("QUANTJIT_ATTENTION")),
      yields_to_amx(is_left_on("QUANTJIT_AMX")),
      prepack_bytes(bytes_in("QUANTJIT_PREPACK")),
      prepack_text(qj::environment_variable("QUANTJIT_PREPACK")),
      copies_early(prepack_text == kEarly) {}

TypeChoices type_choices() {
  constexpr const char* kVariable = "QUANTJIT_TYPES";
  TypeChoices choices;
  std::istringstream list(qj::environment_variable(kVariable));
  for (std::string choice; std::getline(list, choice, ',');) {
    std::uint32_t id = 0;
    const auto [rest, error] = std::from_chars(choice.data(), choice.data() + choice.size(), id);
    if (error != std::errc() || rest[0] != '=' || rest[1] == '\0')
      refuse(kVariable, "a list such as 44=tq3_1s,200=mine.toml");
    const std::string name = rest + 1;
    choices.emplace_back(id, name.find_first_of("./") != std::string::npos ? Format::load(name)
                                                                           : Format::find(name));
  }
  return choices;
}

}  // namespace quantjit::llama
