#pragma once

#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

namespace qj {

// Empty if it is not set.
inline std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Whether it is set to anything but "" or "0".
inline bool switched_on(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' && std::string_view(value) != "0";
}

// The folders that a variable such as PATH lists, without the empty ones.
std::vector<std::string> folders_in_variable(const char* name);

// Names and settings are found in any case, whatever the locale.
inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& symbol : lower) {
    if (symbol >= 'A' && symbol <= 'Z') symbol += 'a' - 'A';
  }
  return lower;
}

inline bool equal_ignoring_case(std::string_view a, std::string_view b) {
  return lower_case(a) == lower_case(b);
}

}  // namespace qj
