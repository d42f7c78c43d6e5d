#include "dispatch/kernels/table.hpp"

#include <fmt/format.h>

#include <chrono>

#include "dispatch/check/cross_check.hpp"
#include "dispatch/kernels/perf_map.hpp"
#include "formats/error.hpp"

namespace qj {
namespace {

std::string kernel_name(const Format& format, Order order, Isa isa, const Variant& variant) {
  std::string key = fmt::format("{}.{}.{}.{}", format.name, order_name(order), isa_name(isa),
                                format.effective(variant.mode) == Activations::i8 ? "i8" : "f32");
  if (isa == Isa::scalar) return key;
  return fmt::format("{}.{}{}x{}", key, variant.batched() ? "batched" : "direct", variant.rows,
                     kPanelRows * std::max(1, variant.tile_strips));
}

}  // namespace

KernelTable::Entry::Entry(const KernelTable& table, FormatPtr format, Order order)
    : format_(std::move(format)),
      order_(order),
      isa_(table.isa_.isa),
      tunings_{table.profile_.tuning({*format_, order, isa_, Activations::f32}, host_cpu()),
               table.profile_.tuning({*format_, order, isa_, Activations::i8}, host_cpu())} {}

KernelTable::KernelTable(IsaChoice isa, Log log, Emitter emitter, Profile profile)
    : isa_(std::move(isa)),
      log_(std::move(log)),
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
    if (!fresh) fresh = std::make_unique<Entry>(*this, format, order);
    fresh->next_ = head;
  } while (!bucket.compare_exchange_weak(head, fresh.get()));
  return *fresh.release();
}

const Selection& KernelTable::select(Entry& entry, Variant variant) {
  if (entry.isa_ == Isa::scalar) variant = {variant.mode};
  Entry::Slot& slot =
      entry.slots_[static_cast<int>(variant.mode)][variant.tile_strips][variant.rows - 1];
  if (const Selection* warm = slot.published.load(std::memory_order_acquire)) return *warm;

  std::unique_lock lock(slot.emitting);
  if (slot.owned) return *slot.owned;
  const auto start = std::chrono::steady_clock::now();
  slot.owned = std::make_unique<Selection>(make_selection(entry, variant));
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
  const Selection& selection = *slot.owned;
  if (selection.kernel) {
    ++kernel_count_;
  } else if (entry.isa_ != Isa::scalar || !host_cpu().avx2) {
    fallback_ = &selection;
  }
  slot.published.store(&selection, std::memory_order_release);
  lock.unlock();
  if (log_) {
    log_(fmt::format("{}: {}{}", selection.name, selection.reason,
                     selection.kernel ? fmt::format(" ({:.1f} ms)", took.count()) : ""));
  }
  return selection;
}

Selection KernelTable::make_selection(const Entry& entry, const Variant& variant) const {
  const Format& format = *entry.format_;
  const auto interpreter = [&](const std::string& why) {
    return Selection{nullptr, kernel_name(format, entry.order_, Isa::scalar, variant),
                     "served by the interpreter: " + why};
  };
  if (entry.isa_ == Isa::scalar) return interpreter(isa_.reason);

  const std::string name = kernel_name(format, entry.order_, entry.isa_, variant);
  try {
    auto kernel = std::make_unique<const Kernel>(
        format, entry.isa_, variant, emitter_(format, entry.order_, entry.isa_, variant));
    cross_check(format, entry.order_, *kernel);
    if (const std::string problem = add_to_perf_map(name, *kernel); !problem.empty() && log_)
      log_(problem);
    return {
        std::move(kernel), name,
        fmt::format("emitted and cross-checked for {}, {}{}", isa_name(entry.isa_), isa_.reason,
                    format.effective(variant.mode) == variant.mode
                        ? ""
                        : "; the exact kernel serves i8, as the weights are no small integers")};
  } catch (const Error& error) {
    return interpreter(fmt::format("{} was refused, because {}", name, error.what()));
  }
}

}  // namespace qj
