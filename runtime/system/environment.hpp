#pragma once

#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace qj {

// Empty if it is not set.
std::string environment_variable(const char* name);

// Whether it is set to anything but "" or "0".
inline bool switched_on(const char* name) {
  const std::string value = environment_variable(name);
  return !value.empty() && value != "0";
}

extern const char kListSeparator;

// The folders that a variable such as PATH lists, without the empty ones.
inline std::vector<std::string> folders_in_variable(const char* name) {
  std::vector<std::string> folders;
  std::istringstream list(environment_variable(name));
  for (std::string folder; std::getline(list, folder, kListSeparator);) {
    if (!folder.empty()) folders.push_back(folder);
  }
  return folders;
}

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
