#include "dispatch/kernels/table.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <chrono>
#include <system_error>
#include <type_traits>

#include "dispatch/kernels/executable.hpp"
#include "dispatch/kernels/perf_map.hpp"
#include "formats/error.hpp"
#include "runtime/system/tile_registers.hpp"

namespace qj {
namespace {

// Emitting an instruction takes about as long as this many steps of a cross-check.
constexpr int kStepsToEmit = 256;

std::uint64_t emission_steps(const KernelCode& code) {
  return kStepsToEmit *
         (code.multiply.loop_instructions + (code.expand ? code.expand->loop_instructions : 0));
}

std::size_t hash_of(const Variant& variant) {
  return variant.rows + kMaxTileRows * (2 * static_cast<int>(variant.mode) + variant.batched());
}
std::size_t hash_of(const AttentionVariant& variant) {
  return variant.rows + 17 * static_cast<int>(variant.step) + variant.width / 8 + variant.biased;
}
std::size_t hash_of(const CompiledCheck* check) {
  return reinterpret_cast<std::uintptr_t>(check) / sizeof *check;
}

std::string name_of(const Format* format, Order order, Isa isa, const Variant& variant) {
  const Activations mode =
      isa == Isa::scalar
          ? format->effective(variant.mode)
          : DotPlan(*format, host_cpu().target(isa), variant.mode, variant.batched()).mode;
  std::string key = fmt::format("{}.{}.{}.{}", format->name, order_name(order),
                                isa_name(variant.amx ? isa : vector_isa(isa)), mode_name(mode));
  if (isa == Isa::scalar) return key;
  return fmt::format("{}.{}{}x{}", key, variant.batched() ? "batched" : "direct", variant.rows,
                     kPanelRows * std::max(1, variant.tile_strips));
}

std::string name_of(const Format* format, Order /*order*/, Isa isa,
                    const AttentionVariant& variant) {
  constexpr std::array kSteps = {"score",        "softmax",    "mix",          "expand",
                                 "mix-expanded", "round-keys", "round-values", "word-score",
                                 "word-softmax", "word-mix"};
  const std::string shape =
      variant.step == AttentionStep::softmax || variant.step == AttentionStep::word_softmax
          ? fmt::format("{}{}{}", variant.tile, variant.biased ? ".biased" : "",
                        variant.capped ? ".capped" : "")
          : fmt::format("{}x{}", variant.rows != 0 ? variant.rows : variant.tile,
                        variant.width != 0 ? variant.width : variant.columns);
  return fmt::format("{}.{}.{}{}", format != nullptr ? format->name : "attention",
                     isa_name(vector_isa(isa)), kSteps[static_cast<int>(variant.step)], shape);
}

std::string name_of(const Format* /*format*/, Order /*order*/, Isa isa,
                    const CompiledCheck* check) {
  return fmt::format("{}.{}", check->name, isa_name(vector_isa(isa)));
}

// Asking changes what the process may do, so it waits until a kernel needs the tiles.
void require_tiles() {
  try {
    request_tile_registers();
  } catch (const std::system_error& refusal) {
    fail(Fault::internal, "{}", refusal.what());
  }
}

// Otherwise each kernel would be emitted and refused in turn.
IsaChoice if_allowed(IsaChoice choice) {
  if (choice.isa == Isa::scalar || allows_executable_pages()) return choice;
  return {Isa::scalar, kNoExecutablePages};
}

}  // namespace

KernelTable::Entry::Entry(const Profile& profile, FormatPtr format, Order order, Isa isa)
    : format_(std::move(format)), order_(order), isa_(isa) {
  for (std::size_t mode = 0; format_ && mode < kKernelModes; ++mode)
    tunings_[mode] =
        profile.tuning({*format_, order, isa, static_cast<Activations>(mode)}, host_cpu());
  if (!format_ || isa != Isa::amx) return;
  amx_tunings_ = {on_amx(tuning(Activations::bf16), *format_),
                  on_amx(tuning(Activations::w8a8), *format_)};
}

KernelTable::KernelTable(IsaChoice isa, Log log, Driver driver, Profile profile, Tamper tamper)
    : isa_(if_allowed(std::move(isa))),
      log_(std::move(log)),
      driver_(std::move(driver)),
      profile_(std::move(profile)),
      tamper_(std::move(tamper)),
      profile_problems_(fmt::to_string(fmt::join(profile_.problems, "\n"))) {
  if (!log_) return;
  for (const std::string& problem : profile_.problems) log_(problem);
}

Tier KernelTable::below(Tier tier, const Selection& refused) const {
  // The first refusal is the one to tell, since later ones mostly repeat it.
  Tier lower = {Isa::scalar, tier.isa == isa_.isa ? &refused.reason : tier.why};
  for (const Isa isa : kIsas) {
    if (!refused.past_a_limit && isa < tier.isa && host_cpu().runs(isa)) lower.isa = isa;
  }
  return lower;
}

KernelTable::Entry& KernelTable::entry(const FormatPtr& format, Order order, Isa isa) {
  const auto matches = [&](const Entry& entry) {
    const FormatPtr& own = entry.format_;
    return entry.order_ == order && entry.isa_ == isa &&
           (own == format || (own && format && own->content == format->content));
  };
  return entries_.find_or_add((format ? format->content_hash : 0) + static_cast<int>(order),
                              matches, [&] { return Entry(profile_, format, order, isa); });
}

template <class Task>
const Selection& KernelTable::select(Entry& entry, const Task& task, const std::string& why) {
  const auto matches = [&](const Entry::Slot& slot) {
    const Task* own = std::get_if<Task>(&slot.task);
    return own != nullptr && *own == task;
  };
  Entry::Slot& slot =
      entry.slots_.find_or_add(hash_of(task), matches, [&] { return Entry::Slot{task}; });
  const Selection* warm = slot.published.load(std::memory_order_acquire);
  return warm != nullptr ? *warm : first_use(entry, slot, why);
}

template const Selection& KernelTable::select(Entry&, const Variant&, const std::string&);
template const Selection& KernelTable::select(Entry&, const AttentionVariant&, const std::string&);

Isa KernelTable::checked(const CompiledCheck& check) {
  for (Tier tier = best();;) {
    const Selection& tried = select(entry(nullptr, Order::row_major, tier.isa), &check, *tier.why);
    if (!tried.refused) return tier.isa;
    tier = below(tier, tried);
  }
}

Selection KernelTable::make_selection(const Entry& entry, const auto& task,
                                      const std::string& why) const {
  constexpr bool kIsCompiled = std::is_pointer_v<std::decay_t<decltype(task)>>;
  const Isa isa = entry.isa_;
  Selection selection = {isa, name_of(entry.format_.get(), entry.order_, isa, task)};
  if (isa == Isa::scalar) {
    selection.reason =
        fmt::format("served by the {}: {}", kIsCompiled ? "scalar reference" : "interpreter", why);
    return selection;
  }
  selection.reason = isa == isa_.isa
                         ? fmt::format("{} and cross-checked for {}, {}",
                                       kIsCompiled ? "compiled" : "emitted", isa_name(isa), why)
                         : fmt::format("served by {} kernels: {}", isa_name(isa), why);
  try {
    admit(entry, task, selection);
    return selection;
  } catch (const Error& error) {
    return {.isa = isa,
            .name = selection.name,
            .reason = fmt::format("{} was refused, because {}", selection.name, error.what()),
            .refused = true,
            .past_a_limit = !kIsCompiled && error.fault() == Fault::unsupported};
  }
}

const Selection& KernelTable::first_use(Entry& entry, Entry::Slot& slot, const std::string& why) {
  std::unique_lock lock(slot.emitting);
  if (slot.owned) return *slot.owned;
  const auto start = std::chrono::steady_clock::now();
  slot.owned = std::make_unique<Selection>(
      std::visit([&](const auto& task) { return make_selection(entry, task, why); }, slot.task));
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
  const Selection& selection = *slot.owned;
  if (selection.kernel || selection.step) ++kernel_count_;
  if (selection.code)
    entry.batched_code_[static_cast<int>(selection.kernel->variant.mode)] = selection.code.get();
  // A call may pass through an ISA on its way to a lower one that was noted before.
  const Selection* noted = fallback_;
  const bool lowest = noted == nullptr || entry.isa_ <= noted->isa;
  const bool is_forced = !host_cpu().avx2 || isa_.reason == kNoExecutablePages;
  const bool is_news = !std::holds_alternative<const CompiledCheck*>(slot.task) ||
                       selection.refused || entry.isa_ != isa_.isa;
  if (is_news && !selection.refused && lowest && (entry.isa_ != isa_.isa || is_forced))
    fallback_ = &selection;
  slot.published.store(&selection, std::memory_order_release);
  lock.unlock();

  std::string problem;
  if (selection.kernel) problem = add_to_perf_map(selection.name, *selection.kernel);
  if (selection.step) problem = add_to_perf_map(selection.name, selection.step->code);
  if (!log_ || !is_news) return selection;
  if (!problem.empty()) log_(problem);
  const bool was_checked = !selection.refused && entry.isa_ != Isa::scalar;
  log_(fmt::format("{}: {}{}", selection.name, selection.reason,
                   was_checked ? fmt::format(" ({:.1f} ms)", took.count()) : ""));
  return selection;
}

void KernelTable::admit(const Entry& entry, const Variant& variant, Selection& selection) const {
  const Format& format = *entry.format_;
  const Target target = host_cpu().target(entry.isa_);
  if (variant.amx) require_tiles();
  const std::uint64_t check_steps = first_use_steps(format, variant);
  const KernelCode* sibling = entry.batched_code_[static_cast<int>(variant.mode)];
  KernelCode code = emit_kernel(format, entry.order_, target, variant, sibling);
  if (tamper_) tamper_(selection.name, code.multiply);
  if (tamper_ && code.expand) tamper_(selection.name + ".expand", *code.expand);
  selection.kernel = std::make_unique<const Kernel>(format, target, variant, code);
  check_first_use(format, entry.order_, *selection.kernel, driver_);
  if (const DotPlan& plan = selection.kernel->plan; plan.why_other != nullptr) {
    selection.reason += fmt::format("; the {} kernel serves {}, as {}",
                                    plan.mode == Activations::f32 ? "exact" : mode_name(plan.mode),
                                    mode_name(variant.mode), plan.why_other);
  }
  selection.steps = check_steps + emission_steps(code);
  if (code.expand && sibling == nullptr)
    selection.code = std::make_unique<const KernelCode>(std::move(code));
}

void KernelTable::admit(const Entry& entry, const AttentionVariant& variant,
                        Selection& selection) const {
  MachineCode code = assemble(plan_attention(entry.format_.get(), entry.isa_, variant));
  if (tamper_) tamper_(selection.name, code);
  selection.step = std::make_unique<const AttentionKernel>(variant, code);
  check_first_use(entry.format_.get(), entry.isa_, *selection.step);
}

void KernelTable::admit(const Entry& entry, const CompiledCheck* check, Selection& /*selection*/) {
  check->run(entry.isa_);
}

}  // namespace qj
