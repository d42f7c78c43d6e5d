// What became of one model's weights.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ggml_abi.hpp"

namespace quantjit::llama {

class ModelLoad {
 public:
  // An empty `reason` takes it. llama.cpp may ask about a name twice, which counts once.
  void record(const Tensor& tensor, std::uint64_t bytes, std::string reason);
  // `device` is empty for the CPU's own buffers.
  void record_buffer(const std::string& device, std::uint64_t bytes);
  // The plug-in's own buffer for this model now exists.
  void record_allocation() { is_allocated_ = true; }

  // Bytes that were taken, and have no buffer yet.
  std::uint64_t promised() const { return is_allocated_ ? 0 : taken_; }
  std::uint64_t taken_as(const Tensor& tensor) const;
  bool was_offered() const { return !named_.empty() || !nameless_.empty(); }
  // llama.cpp also rehearses loads, with empty buffers, to see what fits.
  bool is_real() const { return is_allocated_ || in_cpu_buffers_ != 0 || !on_devices_.empty(); }
  bool is_all_taken() const { return left_by_reason().empty(); }
  // The share that was taken, and the main reason for the rest.
  std::string summary() const;

 private:
  struct Outcome {
    std::uint64_t bytes;
    std::string reason;
  };

  std::map<std::string, std::uint64_t> left_by_reason() const;

  std::map<std::string, Outcome, std::less<>> named_;
  std::vector<Outcome> nameless_;
  std::uint64_t taken_ = 0;
  std::uint64_t in_cpu_buffers_ = 0;
  std::map<std::string, std::uint64_t> on_devices_;
  bool is_allocated_ = false;
};

}  // namespace quantjit::llama
