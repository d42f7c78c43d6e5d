#include "io/settings.hpp"

#include "io/terminal.hpp"
#include "runtime/system/paths.hpp"

namespace jitbench {

std::vector<Isa> all_isas() {
  std::vector<Isa> isas;
  for (int isa = QJ_ISA_SCALAR; qj_isa_name(static_cast<qj_isa>(isa)) != nullptr; ++isa) {
    isas.push_back(static_cast<Isa>(isa));
  }
  return isas;
}

std::string name_of(Order order) {
  if (order == Order::panel) return "panel";
  return order == Order::row_major ? "row-major" : "input-major";
}

std::string name_of(Activations mode) {
  return qj_activations_name(static_cast<qj_activations>(mode));
}

std::string name_of(Isa isa) { return qj_isa_name(static_cast<qj_isa>(isa)); }

// By spelling alone, so that a stray file called q4_0 cannot change what that name means.
bool is_descriptor_path(const std::string& text) {
  return !qj::is_plain_name(text) || text.find('.') != std::string::npos;
}

Format find_format(const std::string& name_or_path) {
  return is_descriptor_path(name_or_path) ? Format::load(name_or_path) : Format::find(name_or_path);
}

std::vector<Format> find_formats(const std::vector<std::string>& names_or_paths) {
  std::vector<Format> formats;
  formats.reserve(names_or_paths.size());
  for (const std::string& name : names_or_paths) formats.push_back(find_format(name));
  return formats;
}

void note_profile_problems(const qj_context_info& info) {
  if (info.profile_problems != nullptr) note(info.profile_problems);
}

void note_refused_threads(const Context& context, std::uint64_t at_first) {
  if (const std::uint64_t left = context.info().threads; left < at_first)
    note(fmt::format("the system refused {} threads, so {} did the work", at_first, left));
}

void note_if_interpreted(const qj_kernel_info& kernel, Isa requested) {
  if (kernel.isa == QJ_ISA_SCALAR && requested != Isa::scalar) {
    note(fmt::format("the scalar interpreter serves, which is slow: {}", kernel.reason));
  }
}

}  // namespace jitbench
