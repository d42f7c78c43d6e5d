#include "models/format_rules.hpp"

#include "io/terminal.hpp"

namespace jitbench {
namespace {

constexpr std::string_view kKeep = "keep";
// Formats with short blocks that every engine reads, the smallest first.
constexpr std::array kUsualFallbacks = {"iq4_nl", "q5_0", "q8_0", "f16"};

}  // namespace

double bits_per_weight(const Format& format, std::uint64_t in) {
  return 8.0 * static_cast<double>(format.packed_size(Order::row_major, {1, in})) /
         static_cast<double>(in);
}

FormatRules::FormatRules(const std::string& format, const std::vector<std::string>& patterns,
                         const std::string& fallback)
    : otherwise_(find_target(format)) {
  for (const std::string& text : patterns) {
    const std::size_t equals = text.rfind('=');
    if (equals == std::string::npos || equals == 0 || equals + 1 == text.size())
      fail("--tensor {} is not PATTERN=FORMAT; write, for example, --tensor attn_v=q6_k", text);
    try {
      rules_.push_back(
          {text, std::regex(text.substr(0, equals)), find_target(text.substr(equals + 1))});
    } catch (const std::regex_error& error) {
      fail("--tensor {} has no regular expression before its '=' ({}); write .* for any text", text,
           error.what());
    }
  }
  if (!fallback.empty()) fallback_ = find_target(fallback);
}

std::optional<Format> FormatRules::find_target(const std::string& name_or_path) {
  if (name_or_path == kKeep) return {};
  named_.emplace_back(name_or_path);
  return find_format(name_or_path);
}

std::optional<Format> FormatRules::wanted_for(const std::string& tensor) {
  for (Rule& rule : rules_) {
    if (!std::regex_search(tensor, rule.pattern)) continue;
    rule.is_used = true;
    return rule.format;
  }
  return otherwise_;
}

std::optional<Format> FormatRules::fallback_for(const Format& wanted, std::uint64_t in) const {
  const auto fits = [&](const Format& format) { return in % format.info().in_multiple == 0; };
  if (fallback_ && (!*fallback_ || fits(**fallback_))) return *fallback_;
  const qj_format_info info = wanted.info();
  const double bits =
      8.0 * static_cast<double>(info.block_bytes) / static_cast<double>(info.block_weights);
  for (const char* name : kUsualFallbacks) {
    Format format = Format::find(name);
    if (fits(format) && bits_per_weight(format, in) >= bits) return format;
  }
  return Format::find("f32");
}

bool FormatRules::dequantizes() const {
  return otherwise_ && qj_format_public_gguf_type(otherwise_->handle()) == 0;
}

void FormatRules::require_all_used() const {
  for (const Rule& rule : rules_) {
    if (rule.is_used) continue;
    fail(
        "--tensor {} matches no matrix that can be quantized and that an earlier pattern leaves; "
        "correct or remove it",
        rule.text);
  }
}

}  // namespace jitbench
