#include "verify/contexts.hpp"

#include "io/terminal.hpp"

namespace jitbench {

std::vector<Context> create_contexts(const quantjit::ContextOptions& options, bool with_scalar) {
  const Context best(options);
  const qj_context_info info = best.info();
  note_profile_problems(info);
  if (info.isa == QJ_ISA_SCALAR && options.isa != Isa::scalar) {
    note(fmt::format("only the scalar interpreter can be verified: {}", info.isa_reason));
  }
  std::vector<Context> contexts;
  std::string names;
  for (const Isa isa : all_isas()) {
    const auto id = static_cast<qj_isa>(isa);
    if (options.isa != Isa::best || id >= info.isa || qj_isa_available(id) == 0) continue;
    if (isa == Isa::scalar && !with_scalar) continue;
    const Context context({.isa = isa, .threads = options.threads});
    if (context.info().isa != id) continue;  // QUANTJIT_ISA rules it out
    contexts.push_back(context);
    names += name_of(isa) + ", ";
  }
  contexts.push_back(best);
  print_line(fmt::format("Verifying {}{} against the interpreter", names, qj_isa_name(info.isa)));
  return contexts;
}

}  // namespace jitbench
