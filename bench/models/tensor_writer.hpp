// Converts the tensors of a model in pieces, on several threads, and writes them in order. Only a
// piece for each thread is in memory at a time.
#pragma once

#include <deque>
#include <future>

#include "io/output_file.hpp"
#include "models/conversion_plan.hpp"

namespace jitbench {

class TensorWriter {
 public:
  TensorWriter(const quantjit::Gguf& model, OutputFile& out, std::uint64_t threads)
      : model_(model), out_(out), threads_(threads) {}

  // The conversion must live until finish() returns.
  void write(const Conversion& tensor, std::size_t padding);
  void finish();

 private:
  using Bytes = std::vector<std::byte>;
  struct Piece {
    std::future<Bytes> bytes;
    std::span<const std::uint8_t> source;  // in the model's mapping
  };

  void copy(const Conversion& tensor, std::span<const std::byte> bytes);
  void quantize(const Conversion& tensor, const AnyWeights& weights, const Format& format);
  void write_oldest();

  const quantjit::Gguf& model_;
  OutputFile& out_;
  std::uint64_t threads_;
  std::deque<Piece> pieces_;
};

}  // namespace jitbench
