#include "dispatch/attention/attention_table.hpp"

#include <fmt/format.h>

#include "dispatch/check/attention_check.hpp"
#include "dispatch/kernels/perf_map.hpp"
#include "formats/error.hpp"

namespace qj {
namespace {

std::string step_name(const Format* format, Isa isa, const AttentionVariant& variant) {
  constexpr std::array kSteps = {"score", "softmax", "mix", "expand", "mix-expanded"};
  const std::string shape =
      variant.step == AttentionStep::softmax
          ? fmt::format("{}{}{}", variant.tile, variant.biased ? ".biased" : "",
                        variant.capped ? ".capped" : "")
          : fmt::format("{}x{}", variant.rows != 0 ? variant.rows : variant.tile,
                        variant.width != 0 ? variant.width : variant.columns);
  return fmt::format("{}.{}.{}{}", format != nullptr ? format->name : "attention", isa_name(isa),
                     kSteps[static_cast<int>(variant.step)], shape);
}

bool mean_the_same(const FormatPtr& a, const FormatPtr& b) {
  return a == b || (a && b && a->content == b->content);
}

}  // namespace

const AttentionSelection& AttentionTable::select(const FormatPtr& format, Isa isa,
                                                 const AttentionVariant& variant) {
  const std::uint64_t hash = (format ? format->content_hash : 0) + variant.rows +
                             17 * static_cast<int>(variant.step) + variant.width / 8;
  std::atomic<const Entry*>& bucket = buckets_[hash % buckets_.size()];
  const auto find = [&] {
    const Entry* entry = bucket.load(std::memory_order_acquire);
    while (entry != nullptr && (entry->variant != variant || entry->selection.isa != isa ||
                                !mean_the_same(entry->format, format))) {
      entry = entry->next;
    }
    return entry;
  };
  if (const Entry* warm = find()) return warm->selection;

  std::unique_lock lock(emitting_);
  if (const Entry* just_made = find()) return just_made->selection;
  const Entry& entry = *entries_.emplace_back(
      new Entry{format, variant, make_selection(format.get(), isa, variant), bucket.load()});
  bucket.store(&entry, std::memory_order_release);
  lock.unlock();
  products.report(entry.selection, entry.selection.step != nullptr);
  return entry.selection;
}

AttentionSelection AttentionTable::make_selection(const Format* format, Isa isa,
                                                  const AttentionVariant& variant) const {
  const std::string name = step_name(format, isa, variant);
  try {
    auto kernel = std::make_unique<const AttentionKernel>(variant, emitter_(format, isa, variant));
    check_attention_kernel(format, isa, *kernel);
    if (const std::string problem = add_to_perf_map(name, kernel->code);
        !problem.empty() && products.log()) {
      products.log()(problem);
    }
    return {{nullptr, isa, name, fmt::format("emitted and cross-checked for {}", isa_name(isa))},
            std::move(kernel)};
  } catch (const Error& error) {
    return {{nullptr, isa, name, fmt::format("{} was refused, because {}", name, error.what())}};
  }
}

}  // namespace qj
