#include "runtime/ops/attention/attention.hpp"

#include <quantjit/attention.h>

#include <algorithm>
#include <cmath>

#include "runtime/api/arrays.hpp"
#include "runtime/api/cache.hpp"
#include "runtime/api/dispatch_types.hpp"
#include "runtime/api/tensors.hpp"
#include "runtime/ops/graph/product_steps.hpp"

using namespace qj;

namespace {

// A qj_attention. Its arrays are checked only `with_arrays`.
class CheckedAttention {
 public:
  CheckedAttention(Context* context, const qj_attention* given, bool with_arrays)
      : with_arrays_(with_arrays) {
    call.row_kernels = &checked_row_kernels(required(context, "context").table);
    const qj_attention from = read_struct(given, "call");
    const qj_cache keys = read_struct(from.keys, "keys");
    const qj_cache values = read_struct(from.values, "values");
    read_shape(from, keys, values);
    call.keys = read_cache("keys", keys);
    call.values = read_cache("values", values);
    read_mode(to_activations(enum_value(from.activations)));
    read_scoring(from);
    if (!with_arrays) return;

    const std::uint64_t rows = checked_size(call.sequences * call.tokens, call.heads);
    const std::uint64_t outputs = checked_size(rows, values.width);
    call.y = checked_array("y", from.y, from.y_length, outputs);
    y_ = std::span(call.y, outputs);
    const Axis head = axis_of(call.heads, from.q_head_stride, keys.width);
    const Axis token = axis_of(call.tokens, from.q_token_stride, from.heads * keys.width);
    const Axis sequence = axis_of(call.sequences, from.q_sequence_stride,
                                  checked_size(from.tokens, from.heads * keys.width));
    call.q_strides = {sequence.stride, token.stride, head.stride};
    call.q = input("q", from.q, from.q_length, extent_of({sequence, token, head}, keys.width));
    read_mask(from);
    call.lengths = optional_input("lengths", from.lengths, from.lengths_length, call.sequences);
    call.listed_rows =
        optional_input("rows", from.rows, from.rows_length, call.sequences * call.positions);
    call.mask_factors =
        optional_input("mask_factors", from.mask_factors, from.mask_factors_length, call.heads);
    call.alibi = optional_input("alibi", from.alibi, from.alibi_length, call.heads);
    call.sinks = optional_input("sinks", from.sinks, from.sinks_length, call.heads);
    require_inputs_apart("y", y_);
  }

  // In the order of add_attention.
  std::array<Operand, 10> operands() const {
    std::array<Operand, 10> all = {written(call.y, y_.width)};
    const std::array<const void*, 9> starts = {
        call.q,           call.keys.data,    call.values.data, call.mask, call.lengths,
        call.listed_rows, call.mask_factors, call.alibi,       call.sinks};
    for (std::size_t i = 0; i < starts.size(); ++i) {
      std::uint64_t bytes = 0;
      for (const auto& [name, region] : std::span(inputs_).first(input_count_)) {
        if (region.start == reinterpret_cast<std::uintptr_t>(starts[i]))
          bytes = std::max(bytes, region.width);
      }
      all[i + 1] = read(starts[i], bytes);
    }
    return all;
  }

  std::span<std::uint8_t> checked_workspace(void* data, std::uint64_t size,
                                            const Attention& attention) const {
    const std::span bytes = required_span(static_cast<std::uint8_t*>(data), size, "workspace");
    const Region used = bytes.first(std::min(size, Context::workspace_size(attention)));
    require_apart("y", y_, "the workspace", used);
    require_inputs_apart("the workspace", used);
    return bytes;
  }

  AttentionCall call;

 private:
  void read_shape(const qj_attention& from, const qj_cache& keys, const qj_cache& values) {
    call.sequences = checked_count("sequences", std::max<std::uint64_t>(from.sequences, 1));
    call.tokens = checked_count("tokens", from.tokens);
    call.heads = checked_count("heads", from.heads);
    call.cache_heads = checked_count("heads", keys.heads);
    if (keys.positions != values.positions || keys.heads != values.heads) {
      fail(Fault::argument,
           "the keys have {} positions of {} heads, and the values {} of {}; they must agree",
           keys.positions, keys.heads, values.positions, values.heads);
    }
    if (from.heads == 0 || keys.heads == 0 || from.heads % keys.heads != 0) {
      fail(Fault::argument, "q has {} heads and the cache {}; q needs a positive multiple of those",
           from.heads, keys.heads);
    }
    checked_count("sequences * tokens * heads",
                  checked_size(call.sequences * call.tokens, call.heads));
    const bool lists = from.rows != nullptr || from.rows_length != 0;
    call.positions =
        checked_count("positions", lists ? from.rows_length / call.sequences : keys.positions);
  }

  CacheView read_cache(const char* name, const qj_cache& from) {
    if (from.sequences > 1 && from.sequences != call.sequences) {
      fail(Fault::argument, "the {} have {} sequences, and q has {}; give as many, or one for all",
           name, from.sequences, call.sequences);
    }
    CheckedCache cache(name, from);
    if (with_arrays_) {
      cache.view.data =
          input(name, static_cast<const std::uint8_t*>(from.data), from.size, cache.extent);
    }
    return cache.view;
  }

  void read_mode(Activations wanted) {
    const bool rounds = wanted == Activations::i8 || wanted >= Activations::w8a8;
    call.mode = rounds ? Activations::i8 : Activations::f32;
    // Over a finer cache, words would be the largest error.
    const bool hides_words = std::max((*call.keys.format)->bits_per_weight(),
                                      (*call.values.format)->bits_per_weight()) <= 16;
    call.allows_words = wanted == Activations::automatic ? hides_words : rounds && is_wide(wanted);
  }

  void read_scoring(const qj_attention& from) {
    if (!std::isfinite(from.scale))
      fail(Fault::argument, "`scale` is {}; give a finite one, or 0 for the usual", from.scale);
    call.scale = from.scale != 0 ? from.scale : static_cast<float>(1 / std::sqrt(call.keys.width));
    if (!std::isfinite(from.softcap) || from.softcap < 0)
      fail(Fault::argument, "`softcap` is {}; give a finite, positive one, or 0 for none",
           from.softcap);
    if (from.softcap != 0 && !std::isfinite(call.scale / from.softcap))
      fail(Fault::argument,
           "`softcap` is {}, so small that dividing by it overflows; give a larger one",
           from.softcap);
    call.softcap = from.softcap;
    call.window = static_cast<std::int64_t>(std::min(from.window, kLongestAxis));
    call.causal = from.causal != 0 || from.window != 0;
  }

  void read_mask(const qj_attention& from) {
    if (from.mask == nullptr && from.mask_length == 0) {
      if (from.mask_factors == nullptr) return;
      fail(Fault::argument, "`mask_factors` needs a mask; for slopes on the distance, use `alibi`");
    }
    call.mask_type = to_float_type("mask", enum_value(from.mask_type));
    const Axis sequence = axis_of(call.sequences, from.mask_sequence_stride, 0);
    const Axis head = axis_of(call.heads, from.mask_head_stride, 0);
    const Axis token = axis_of(call.tokens, from.mask_token_stride, call.positions);
    call.mask_strides = {sequence.stride, token.stride, head.stride};
    const std::uint64_t needed = extent_of({sequence, head, token}, call.positions);
    call.mask = input("mask", static_cast<const std::byte*>(from.mask), from.mask_length, needed,
                      bytes_of(call.mask_type));
  }

  template <class T>
  const T* input(const char* name, const T* values, std::uint64_t length, std::uint64_t needed,
                 std::uint64_t element_bytes = sizeof(T)) {
    if (length < needed) {
      fail(Fault::argument, "`{}` has {} {}, but its shape and strides need {}", name, length,
           element_bytes == 1 ? "bytes" : "values", needed);
    }
    required_span(values, needed, name);
    const std::uint64_t bytes = checked_size(needed, element_bytes);
    inputs_[input_count_++] = {name, Region(values, 1, bytes, bytes)};
    return values;
  }

  template <class T>
  const T* optional_input(const char* name, const T* values, std::uint64_t length,
                          std::uint64_t needed) {
    if (values == nullptr && length == 0) return nullptr;
    return input(name, checked_array(name, values, length, needed), length, needed);
  }

  void require_inputs_apart(const char* written_name, const Region& written) const {
    for (const auto& [name, region] : std::span(inputs_).first(input_count_))
      require_apart(name, region, written_name, written);
  }

  bool with_arrays_;
  Region y_;
  std::array<std::pair<const char*, Region>, 9> inputs_;
  std::size_t input_count_ = 0;
};

Attention plan(qj_context* context, const CheckedAttention& checked) {
  return {required(context, "context").table, checked.call};
}

}  // namespace

qj_status qj_attend(qj_context* context, const qj_attention* call) {
  return guarded([&] {
    const CheckedAttention checked(context, call, true);
    checked.call.check_lengths();
    checked.call.check_listed_rows();
    const Attention attention = plan(context, checked);
    context->run(attention);
  });
}

qj_status qj_attention_workspace_size(qj_context* context, const qj_attention* call,
                                      uint64_t* size) {
  return guarded([&] {
    required(size, "size") =
        Context::workspace_size(plan(context, CheckedAttention(context, call, false)));
  });
}

qj_status qj_attention_workspace_bound(qj_context* context, const qj_attention* call,
                                       uint64_t* size) {
  return guarded([&] {
    const CheckedAttention checked(context, call, false);
    const Attention attention = plan(context, checked);
    const std::uint64_t header = Context::workspace_size(attention) - attention.prepared_bytes();
    required(size, "size") = header + attention.most_prepared_bytes();
  });
}

qj_status qj_attention_share_count(qj_context* context, const qj_attention* call, uint64_t threads,
                                   uint64_t* nth) {
  return guarded([&] {
    required(nth, "nth") = plan(context, CheckedAttention(context, call, false))
                               .compute_shares(checked_threads(threads));
  });
}

qj_status qj_attention_prepare(qj_context* context, const qj_attention* call, void* workspace,
                               uint64_t size, uint64_t ith, uint64_t nth) {
  return guarded([&] {
    const CheckedAttention checked(context, call, true);
    checked.call.check_lengths();
    if (ith == 0) checked.call.check_listed_rows();
    const Attention attention = plan(context, checked);
    Context::prepare(attention, checked.checked_workspace(workspace, size, attention), {ith, nth});
  });
}

qj_status qj_attention_compute(qj_context* context, const qj_attention* call, void* workspace,
                               uint64_t size, uint64_t ith, uint64_t nth) {
  return guarded([&] {
    const CheckedAttention checked(context, call, true);
    checked.call.check_lengths();
    const Attention attention = plan(context, checked);
    context->compute(attention, checked.checked_workspace(workspace, size, attention), {ith, nth});
  });
}

qj_status qj_graph_add_attention(qj_graph* graph, const qj_attention* call) {
  return guarded([&] {
    const CheckedAttention checked(&required(graph, "graph").context, call, true);
    add_attention(*graph, checked.call, checked.operands());
  });
}

qj_status qj_attention_get_kernel(qj_context* context, const qj_attention* call,
                                  qj_kernel_info* info) {
  return guarded([&] {
    const CheckedAttention checked(context, call, false);
    const Attention attention = plan(context, checked);
    const AttentionKernels& kernels = attention.kernels();
    const Activations mode = kernels.words
                                 ? Activations::automatic
                                 : (*checked.call.keys.format)->effective(checked.call.mode);
    write_struct(info, {.isa = static_cast<qj_isa>(kernels.isa),
                        .activations = static_cast<qj_activations>(mode),
                        .name = kernels.selection().name.c_str(),
                        .reason = kernels.selection().reason.c_str()});
  });
}
