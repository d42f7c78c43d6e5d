// The layouts through which ggml's CPU backend talks to an extra buffer type. ggml installs no
// header for most of them, and changes them without notice, so Host checks them before any is used.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace quantjit::llama {

inline constexpr int kF32Type = 0;
inline constexpr int kF16Type = 1;
inline constexpr int kBf16Type = 30;
inline constexpr int kI32Type = 26;

// Buffers and their types are tables of functions, followed by data. Their lengths vary.
using Words = void**;

struct Tensor {
  int type;
  Words buffer;
  std::array<std::int64_t, 4> counts;  // the fastest axis first
  std::array<std::size_t, 4> steps;    // in bytes
  int op;
  std::array<std::int32_t, 17> parameters;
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
  // The other three indices of a row.
  std::array<std::int64_t, 3> place_of(std::int64_t row) const {
    return {row % counts[1], row / counts[1] % counts[2], row / counts[1] / counts[2]};
  }
  bool has_float_rows() const { return type == kF32Type && steps[0] == sizeof(float); }
  bool is_contiguous(std::int64_t block_weights = 1) const {
    std::size_t step = steps[0] * (counts[0] / block_weights);
    for (int axis = 1; axis < 4; step *= counts[axis++]) {
      if (counts[axis] > 1 && steps[axis] != step) return false;
    }
    return steps[0] == stored().steps[0] && type == stored().type;
  }
  // Whether it has no sources and no parameters beyond so many. The last word holds flags.
  bool has_at_most(int source_count, int parameter_count) const {
    const auto is_unset = [](auto value) { return value == decltype(value){}; };
    return std::all_of(sources.begin() + source_count, sources.end(), is_unset) &&
           std::all_of(parameters.begin() + parameter_count, parameters.end() - 1, is_unset);
  }
  template <class T>
  T* at(std::int64_t i0, std::int64_t i1, std::int64_t i2 = 0, std::int64_t i3 = 0) const {
    return reinterpret_cast<T*>(data + i0 * steps[0] + i1 * steps[1] + i2 * steps[2] +
                                i3 * steps[3]);
  }
};

// One thread's part in an operation.
struct Worker {
  int index;
  int count;
  std::size_t work_size;
  std::byte* work;  // shared by all
  void* pool;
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

// ggml calls these two by the order of their virtual functions.
class TensorTraits {
 public:
  virtual ~TensorTraits() = default;
  virtual bool work_size(int threads, const Tensor* op, std::size_t& size) = 0;
  virtual bool compute(const Worker* worker, Tensor* op) = 0;
};

class ExtraBufferType {
 public:
  virtual ~ExtraBufferType() = default;
  virtual bool supports(void* device, const Tensor* op) = 0;
  virtual TensorTraits* traits_for(const Tensor* op) = 0;
};

}  // namespace quantjit::llama
