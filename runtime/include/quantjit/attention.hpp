// The C++20 face of attention.h, which explains each member.
#pragma once

#include <quantjit/attention.h>

#include <quantjit/quantjit.hpp>

namespace quantjit {

// NOLINTBEGIN(readability-redundant-member-init): callers may then name only some members
// It borrows the bytes.
struct Cache {
  Format format;
  std::span<const std::byte> bytes = {};
  std::uint64_t sequences = 1;
  std::uint64_t positions = 0;
  std::uint64_t heads = 0;
  std::uint64_t width = 0;
  std::uint64_t sequence_stride = 0;
  std::uint64_t position_stride = 0;
  std::uint64_t head_stride = 0;
  std::uint64_t capacity = 0;

  // The bytes must be writable.
  void store(std::uint64_t position, std::span<const float> values,
             std::uint64_t sequence = 0) const {
    const qj_cache described = describe();
    detail::check(qj_cache_store(&described, sequence, position, values.data(), values.size()));
  }
  qj_cache describe() const {
    qj_cache described = QJ_INIT(qj_cache);
    described.format = format.handle();
    described.data = bytes.data();
    described.size = bytes.size();
    described.sequences = sequences;
    described.positions = positions;
    described.heads = heads;
    described.width = width;
    described.sequence_stride = sequence_stride;
    described.position_stride = position_stride;
    described.head_stride = head_stride;
    described.capacity = capacity;
    return described;
  }
};
// NOLINTEND(readability-redundant-member-init)

// NOLINTBEGIN(readability-redundant-member-init): callers may then name only some members
// The spans are borrowed.
struct AttentionOptions {
  Activations activations = Activations::f32;
  std::uint64_t sequences = 1;
  std::uint64_t tokens = 1;
  std::uint64_t heads = 0;
  std::uint64_t q_sequence_stride = 0;
  std::uint64_t q_token_stride = 0;
  std::uint64_t q_head_stride = 0;
  float scale = 0;
  float softcap = 0;
  bool causal = false;
  std::uint64_t window = 0;
  std::span<const std::int32_t> lengths = {};
  std::span<const std::int32_t> rows = {};
  InputSpan mask = {};
  std::uint64_t mask_sequence_stride = 0;
  std::uint64_t mask_head_stride = 0;
  std::uint64_t mask_token_stride = 0;
  std::span<const float> mask_factors = {};
  std::span<const float> alibi = {};
  std::span<const float> sinks = {};
};
// NOLINTEND(readability-redundant-member-init)

// One call. It borrows q and y.
class Attention {
 public:
  Attention(std::span<const float> q, const Cache& keys, const Cache& values, std::span<float> y,
            const AttentionOptions& options)
      : key_format_(keys.format),
        value_format_(values.format),
        keys_(keys.describe()),
        values_(values.describe()) {
    call_.keys = &keys_;
    call_.values = &values_;
    call_.activations = static_cast<qj_activations>(options.activations);
    call_.sequences = options.sequences;
    call_.tokens = options.tokens;
    call_.heads = options.heads;
    call_.q_sequence_stride = options.q_sequence_stride;
    call_.q_token_stride = options.q_token_stride;
    call_.q_head_stride = options.q_head_stride;
    call_.scale = options.scale;
    call_.softcap = options.softcap;
    call_.causal = options.causal ? 1 : 0;
    call_.window = options.window;
    call_.mask_sequence_stride = options.mask_sequence_stride;
    call_.mask_head_stride = options.mask_head_stride;
    call_.mask_token_stride = options.mask_token_stride;
    lend(q, call_.q, call_.q_length);
    lend(y, call_.y, call_.y_length);
    lend(options.lengths, call_.lengths, call_.lengths_length);
    lend(options.rows, call_.rows, call_.rows_length);
    lend(options.mask_factors, call_.mask_factors, call_.mask_factors_length);
    lend(options.alibi, call_.alibi, call_.alibi_length);
    lend(options.sinks, call_.sinks, call_.sinks_length);
    const void* words = nullptr;
    options.mask.describe(call_.mask_type, call_.mask, words, call_.mask_length);
    if (words != nullptr) call_.mask = words;
  }
  Attention(const Attention&) = delete;
  Attention& operator=(const Attention&) = delete;

  void run(const Context& context) const { detail::check(qj_attend(context.handle(), get())); }

  // The host's own threads: see qj_attention_prepare.
  std::uint64_t workspace_size(const Context& context) const {
    std::uint64_t size = 0;
    detail::check(qj_attention_workspace_size(context.handle(), get(), &size));
    return size;
  }
  std::uint64_t workspace_bound(const Context& context) const {
    std::uint64_t size = 0;
    detail::check(qj_attention_workspace_bound(context.handle(), get(), &size));
    return size;
  }
  std::uint64_t share_count(const Context& context, std::uint64_t threads) const {
    std::uint64_t nth = 0;
    detail::check(qj_attention_share_count(context.handle(), get(), threads, &nth));
    return nth;
  }
  void prepare(const Context& context, std::span<std::byte> workspace, std::uint64_t ith,
               std::uint64_t nth) const {
    detail::check(qj_attention_prepare(context.handle(), get(), workspace.data(), workspace.size(),
                                       ith, nth));
  }
  void compute(const Context& context, std::span<std::byte> workspace, std::uint64_t ith,
               std::uint64_t nth) const {
    detail::check(qj_attention_compute(context.handle(), get(), workspace.data(), workspace.size(),
                                       ith, nth));
  }

  Info<qj_kernel_info> kernel(const Context& context) const {
    return {detail::query<qj_kernel_info>(qj_attention_get_kernel, context.handle(), get()),
            std::make_shared<Context>(context)};
  }
  const qj_attention* get() const { return &call_; }

 private:
  template <class T>
  static void lend(std::span<T> values, T*& pointer, std::uint64_t& length) {
    pointer = values.empty() ? nullptr : values.data();
    length = values.size();
  }

  Format key_format_;
  Format value_format_;
  qj_cache keys_;
  qj_cache values_;
  qj_attention call_ = QJ_INIT(qj_attention);
};

}  // namespace quantjit
