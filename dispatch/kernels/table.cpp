#include "dispatch/kernels/table.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <chrono>

#include "dispatch/kernels/executable.hpp"
#include "dispatch/kernels/perf_map.hpp"
#include "formats/error.hpp"

namespace qj {
namespace {

// Emitting an instruction takes about as long as this many steps of a cross-check.
constexpr int kStepsToEmit = 256;

std::uint64_t emission_steps(const KernelCode& code) {
  return kStepsToEmit *
         (code.multiply.loop_instructions + (code.expand ? code.expand->loop_instructions : 0));
}

std::string kernel_name(const Format& format, Order order, Isa isa, const Variant& variant) {
  const Activations mode =
      isa == Isa::scalar
          ? format.effective(variant.mode)
          : DotPlan(format, host_cpu().target(isa), variant.mode, variant.batched()).mode;
  std::string key =
      fmt::format("{}.{}.{}.{}", format.name, order_name(order), isa_name(isa), mode_name(mode));
  if (isa == Isa::scalar) return key;
  return fmt::format("{}.{}{}x{}", key, variant.batched() ? "batched" : "direct", variant.rows,
                     kPanelRows * std::max(1, variant.tile_strips));
}

// Otherwise each kernel would be emitted and refused in turn.
IsaChoice if_allowed(IsaChoice choice) {
  if (choice.isa == Isa::scalar || allows_executable_pages()) return choice;
  return {Isa::scalar, kNoExecutablePages};
}

}  // namespace

KernelTable::Entry::Entry(const KernelTable& table, FormatPtr format, Order order, IsaChoice isa)
    : format_(std::move(format)), order_(order), isa_(std::move(isa)) {
  for (std::size_t mode = 0; mode < tunings_.size(); ++mode) {
    tunings_[mode] = table.profile_.tuning(
        {*format_, order, isa_.isa, static_cast<Activations>(mode)}, host_cpu());
  }
}

KernelTable::KernelTable(IsaChoice isa, Log log, Driver driver, Emitter emitter, Profile profile)
    : isa_(if_allowed(std::move(isa))),
      log_(std::move(log)),
      driver_(std::move(driver)),
      emitter_(std::move(emitter)),
      profile_(std::move(profile)),
      profile_problems_(fmt::to_string(fmt::join(profile_.problems, "\n"))) {
  if (!log_) return;
  for (const std::string& problem : profile_.problems) log_(problem);
}

KernelTable::~KernelTable() {
  for (const std::atomic<Entry*>& bucket : buckets_) {
    for (Entry* entry = bucket; entry != nullptr;) delete std::exchange(entry, entry->next_);
  }
}

KernelTable::Entry& KernelTable::entry(const FormatPtr& format, Order order) {
  std::atomic<Entry*>& bucket =
      buckets_[(format->content_hash + static_cast<int>(order)) % buckets_.size()];
  std::unique_ptr<Entry> fresh;
  Entry* head = bucket.load(std::memory_order_acquire);
  do {
    for (Entry* entry = head; entry != nullptr; entry = entry->next_) {
      if (entry->order_ == order &&
          (entry->format_ == format || entry->format_->content == format->content)) {
        return *entry;
      }
    }
    if (!fresh) fresh = std::make_unique<Entry>(*this, format, order, isa_);
    fresh->next_ = head;
  } while (!bucket.compare_exchange_weak(head, fresh.get()));
  return *fresh.release();
}

KernelTable::Entry& KernelTable::entry_below(Entry& entry, const Selection& refused) {
  Entry* lower = entry.lower_.load(std::memory_order_acquire);
  if (lower != nullptr) return *lower;
  // The first refusal is the one to tell, since later ones mostly repeat it.
  IsaChoice below = {Isa::scalar, entry.isa() == isa_.isa ? refused.reason : entry.isa_.reason};
  for (const Isa isa : kIsas) {
    if (!refused.past_a_limit && isa < entry.isa() && host_cpu().runs(isa)) below.isa = isa;
  }
  auto fresh = std::make_unique<Entry>(*this, entry.format_, entry.order_, below);
  return entry.lower_.compare_exchange_strong(lower, fresh.get()) ? *fresh.release() : *lower;
}

const Selection& KernelTable::select(Entry& entry, Variant variant) {
  if (entry.isa() == Isa::scalar) variant = {variant.mode};
  Entry::Slot& slot =
      entry.slots_[static_cast<int>(variant.mode)][variant.tile_strips][variant.rows - 1];
  if (const Selection* warm = slot.published.load(std::memory_order_acquire)) return *warm;

  std::unique_lock lock(slot.emitting);
  if (slot.owned) return *slot.owned;
  const auto start = std::chrono::steady_clock::now();
  slot.owned = std::make_unique<Selection>(make_selection(entry, variant));
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
  const Selection& selection = *slot.owned;
  if (selection.kernel) ++kernel_count_;
  if (selection.code) entry.batched_code_[static_cast<int>(variant.mode)] = selection.code.get();
  const bool serves = selection.kernel || entry.isa() == Isa::scalar;
  // A call may pass through an ISA on its way to a lower one that was noted before.
  const Selection* noted = fallback_;
  const bool lowest = noted == nullptr || entry.isa() <= noted->isa;
  const bool is_forced = !host_cpu().avx2 || isa_.reason == kNoExecutablePages;
  if (serves && lowest && (entry.isa() != isa_.isa || is_forced)) fallback_ = &selection;
  slot.published.store(&selection, std::memory_order_release);
  lock.unlock();
  if (log_) {
    log_(fmt::format("{}: {}{}", selection.name, selection.reason,
                     selection.kernel ? fmt::format(" ({:.1f} ms)", took.count()) : ""));
  }
  return selection;
}

void KernelTable::report(const Selection& selection, bool is_emitted) {
  if (is_emitted) {
    ++kernel_count_;
  } else {
    fallback_ = &selection;
  }
  if (log_) log_(fmt::format("{}: {}", selection.name, selection.reason));
}

Selection KernelTable::make_selection(const Entry& entry, const Variant& variant) const {
  const Format& format = *entry.format_;
  const auto& [isa, why] = entry.isa_;
  const std::string name = kernel_name(format, entry.order_, isa, variant);
  if (isa == Isa::scalar) return {nullptr, isa, name, "served by the interpreter: " + why};
  try {
    const std::uint64_t check_steps = first_use_steps(format, variant);
    const KernelCode* sibling = entry.batched_code_[static_cast<int>(variant.mode)];
    const Target target = host_cpu().target(isa);
    const KernelCode code = emitter_(format, entry.order_, target, variant, sibling);
    auto kernel = std::make_unique<const Kernel>(format, target, variant, code);
    check_first_use(format, entry.order_, *kernel, driver_);
    if (const std::string problem = add_to_perf_map(name, *kernel); !problem.empty() && log_)
      log_(problem);
    std::string reason =
        isa == isa_.isa ? fmt::format("emitted and cross-checked for {}, {}", isa_name(isa), why)
                        : fmt::format("served by {} kernels: {}", isa_name(isa), why);
    if (kernel->plan.why_exact != nullptr)
      reason += fmt::format("; the exact kernel serves {}, as {}", mode_name(variant.mode),
                            kernel->plan.why_exact);
    return {std::move(kernel),
            isa,
            name,
            reason,
            false,
            check_steps + emission_steps(code),
            code.expand && sibling == nullptr ? std::make_unique<const KernelCode>(code) : nullptr};
  } catch (const Error& error) {
    return {nullptr, isa, name, fmt::format("{} was refused, because {}", name, error.what()),
            error.fault() == Fault::unsupported};
  }
}

}  // namespace qj
