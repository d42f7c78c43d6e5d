// ggml's structs. It installs no header for some of them, and changes them without notice, so Host
// checks them before any is used.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace quantjit::llama {

inline constexpr int kF32Type = 0;
inline constexpr int kF16Type = 1;
inline constexpr int kBf16Type = 30;
inline constexpr int kI32Type = 26;
inline constexpr int kI64Type = 27;

// Buffers and their types are tables of functions, followed by data. Their lengths vary.
using Words = void**;

struct Tensor {
  int type;
  Words buffer;
  std::array<std::int64_t, 4> counts;  // the fastest axis first
  std::array<std::size_t, 4> steps;    // in bytes
  int op;
  std::array<std::int32_t, 16> parameters;
  std::int32_t flags;
  std::array<Tensor*, 10> sources;
  Tensor* viewed;
  std::size_t view_offset;
  std::byte* data;
  std::array<char, 64> name;
  void* extra;
  std::array<char, 8> padding;

  std::string_view label() const { return {name.begin(), std::ranges::find(name, '\0')}; }
  const Tensor& stored() const { return viewed != nullptr ? *viewed : *this; }
  bool is_leaf() const { return op == 0 && viewed == nullptr; }
  std::int64_t rows() const { return counts[1] * counts[2] * counts[3]; }
  std::int64_t size() const { return counts[0] * rows(); }
  float parameter(int index) const { return std::bit_cast<float>(parameters[index]); }
  bool has_float_rows() const { return type == kF32Type && steps[0] == sizeof(float); }
  bool is_contiguous(std::int64_t block_weights = 1) const {
    std::size_t step = steps[0] * (counts[0] / block_weights);
    for (int axis = 1; axis < 4; step *= counts[axis++]) {
      if (counts[axis] > 1 && steps[axis] != step) return false;
    }
    return steps[0] == stored().steps[0] && type == stored().type;
  }
  // Whether it has no sources and no parameters beyond so many.
  bool has_at_most(int source_count, int parameter_count) const {
    const auto is_unset = [](auto value) { return value == decltype(value){}; };
    return std::all_of(sources.begin() + source_count, sources.end(), is_unset) &&
           std::all_of(parameters.begin() + parameter_count, parameters.end(), is_unset);
  }
};

inline constexpr int kOutputFlag = 2;
inline constexpr int kComputeFlag = 16;

// ggml_cgraph. A part of a graph has its own nodes, but the counts of the whole.
struct NodeList {
  int capacity;
  int node_count;
  int leaf_count;
  Tensor** nodes;
  std::array<void*, 3> gradients_and_leaves;
  const std::int32_t* use_counts;  // for each slot
  std::size_t slot_count;
  const std::uint32_t* used_slots;  // a bit for each
  const Tensor* const* slots;

  std::span<Tensor*> all() const { return {nodes, static_cast<std::size_t>(node_count)}; }
  // How often the whole graph has the tensor as a source; -1 if that is not known.
  int uses_of(const Tensor* tensor) const {
    for (std::size_t tried = 0; use_counts != nullptr && tried < slot_count; ++tried) {
      const std::size_t slot = ((reinterpret_cast<std::size_t>(tensor) >> 4) + tried) % slot_count;
      if ((used_slots[slot / 32] >> slot % 32 & 1) == 0) break;
      if (slots[slot] == tensor) return use_counts[slot];
    }
    return -1;
  }
};

// The end of ggml_cplan, and of a CPU backend's own data.
struct RunOptions {
  std::array<void*, 6> threads_memory_and_callback;
  bool wants_reference;  // not in every version; ask Host
};

// ggml_status
enum Status { kSuccess = 0, kFailure = -1 };

struct TypeTraits {
  const char* name;
  std::int64_t block_weights;
  std::int64_t interleave;
  std::size_t block_bytes;
  bool is_quantized;
  void (*to_float)(const void* blocks, float* values, std::int64_t count);
};

}  // namespace quantjit::llama
