// The steps of attention, kept as KernelTable keeps products: checked first, and then for good.
#pragma once

#include "dispatch/attention/attention_kernel.hpp"
#include "dispatch/kernels/table.hpp"

namespace qj {

struct AttentionSelection : Selection {
  std::unique_ptr<const AttentionKernel> step;  // null if it was refused
};

class AttentionTable {
 public:
  using Emitter = std::function<MachineCode(const Format*, Isa, const AttentionVariant&)>;

  static MachineCode emit(const Format* format, Isa isa, const AttentionVariant& variant) {
    return assemble(plan_attention(format, isa, variant));
  }

  // It reports to `products`.
  explicit AttentionTable(KernelTable& products, Emitter emitter = emit)
      : products(products), emitter_(std::move(emitter)) {}

  // `format` is null for the steps that do not read the cache.
  const AttentionSelection& select(const FormatPtr& format, Isa isa,
                                   const AttentionVariant& variant);

  KernelTable& products;

 private:
  struct Entry {
    FormatPtr format;
    AttentionVariant variant;
    AttentionSelection selection;
    const Entry* next;
  };

  AttentionSelection make_selection(const Format* format, Isa isa,
                                    const AttentionVariant& variant) const;

  Emitter emitter_;
  std::array<std::atomic<const Entry*>, 64> buckets_{};
  std::mutex emitting_;
  std::vector<std::unique_ptr<const Entry>> entries_;
};

}  // namespace qj
