// Input on which toml++ has undefined behaviour, but for formats/toml/toml_library.cpp. Under
// UBSan, each must give a parse error or a document.
#include <toml++/toml.h>

#include <cstdio>
#include <string>

namespace {

bool is_refused(const std::string& text) {
  try {
    (void)toml::parse(text);
    return false;
  } catch (const toml::parse_error&) {
    return true;
  }
}

std::string utf8(unsigned point) {
  const auto tail = [&](int shift) { return static_cast<char>(0x80 | (point >> shift & 0x3F)); };
  if (point < 0x800) return {static_cast<char>(0xC0 | point >> 6), tail(0)};
  return {static_cast<char>(0xE0 | point >> 12), tail(6), tail(0)};
}

}  // namespace

int main() {
  int failures = 0;
  const auto require_refusal = [&](const std::string& text) {
    if (is_refused(text)) return;
    std::printf("accepted: %s\n", text.c_str());
    ++failures;
  };
  // These break its assertions.
  for (const char* text :
       {"[!a]", "[[!a]]", "[a.!]", "a = [}", "a = {,}", "a = 1979-05-27T", "a.=1"})
    require_refusal(text);
  // Many of these, such as é, reach code that it marks unreachable.
  for (unsigned point = 0x80; point <= 0xFFFF; ++point) {
    if (point != 0xFEFF) require_refusal("a" + utf8(point) + "a = 1");
  }
  require_refusal("é = 1");
  if (is_refused("a = 'é'")) ++failures;
  std::printf("toml++ %d.%d: %d failures\n", TOML_LIB_MAJOR, TOML_LIB_MINOR, failures);
  return failures != 0 ? 1 : 0;
}
