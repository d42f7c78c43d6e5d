#include "runtime/convert/model_writer.hpp"

#include <algorithm>
#include <cmath>

#include "formats/arithmetic.hpp"
#include "formats/error.hpp"
#include "formats/quantize/quantizer.hpp"
#include "runtime/convert/precision.hpp"
#include "runtime/system/files.hpp"
#include "runtime/system/pages.hpp"

namespace qj {
namespace {

constexpr std::uint64_t kPieceWeights = 1 << 16;
constexpr std::uint64_t kPiecesPerThread = 8;
constexpr std::size_t kCopiedBytes = 1 << 20;
// Reading a page maps its neighbours again, up to this far.
constexpr std::size_t kFaultReach = 2 << 20;

// Lets go of bytes [first, last) of a tensor in the model's mapping, and of those just before.
void release(const PlannedTensor& tensor, std::size_t first, std::size_t last) {
  first -= std::min(first, kFaultReach);
  release_mapped_pages(std::as_bytes(tensor.source->record.room.subspan(first, last - first)));
}

class ModelWriter {
 public:
  ModelWriter(const Plan& plan, ThreadPool& pool, const ByteSink& sink)
      : plan_(plan), pool_(pool), sink_(sink) {}

  void write() {
    put(std::span(plan_.header));
    for (const PlannedTensor& tensor : plan_.tensors) {
      if (!tensor.choice.format) {
        copy(tensor, tensor.source->record.room);
      } else if (const Weights weights = GgufModel::blocks(*tensor.source);
                 tensor.is_quantized_anew) {
        quantize(tensor, weights);
      } else {
        copy(tensor, weights.bytes());
      }
    }
  }

 private:
  using Bytes = std::vector<std::uint8_t>;
  // Some rows of one expert.
  struct Piece {
    std::uint64_t expert;
    std::uint64_t first_row;
    std::vector<float> values;
  };

  template <class Item>
  void put(std::span<const Item> items) {
    sink_({reinterpret_cast<const std::uint8_t*>(items.data()), items.size_bytes()});
  }

  void pad(std::uint64_t bytes) { sink_(Bytes(round_up(bytes, plan_.alignment) - bytes)); }

  void copy(const PlannedTensor& tensor, std::span<const std::uint8_t> bytes) {
    for (std::size_t first = 0; first < bytes.size(); first += kCopiedBytes) {
      const std::size_t size = std::min(kCopiedBytes, bytes.size() - first);
      sink_(bytes.subspan(first, size));
      release(tensor, first, first + size);
    }
    pad(bytes.size());
  }

  // Calls `work` for each piece on any thread, and `take` for its result in order on this one.
  template <class Work, class Take>
  void for_each_piece(const PlannedTensor& tensor, const Weights& weights, Work work, Take take) {
    const Geometry& stored = weights.first_matrix().stored;
    const std::uint64_t rows = std::max<std::uint64_t>(kPieceWeights / stored.in, 1);
    const std::uint64_t per_expert = ceil_div(stored.rows, rows);
    const std::uint64_t pieces = weights.experts() * per_expert;
    const auto offset_of = [&](std::uint64_t index) {
      return index / per_expert * stored.padded_size + index % per_expert * rows * stored.stride;
    };
    for (std::uint64_t first = 0; first < pieces;) {
      std::vector<std::invoke_result_t<Work, Piece&>> results(
          std::min(kPiecesPerThread * pool_.threads(), pieces - first));
      pool_.run(results.size(), [&](std::size_t i) {
        Piece piece = {(first + i) / per_expert, (first + i) % per_expert * rows};
        const std::uint64_t count = std::min(rows, stored.rows - piece.first_row);
        piece.values.resize(count * stored.in);
        weights.expert(piece.expert).rows(piece.first_row, count).dequantize(piece.values);
        if (!tensor.source_factors.empty())
          for (float& value : piece.values) value *= tensor.source_factors[piece.expert];
        results[i] = work(piece);
      });
      release(tensor, offset_of(first), offset_of(first + results.size()));
      for (const auto& result : results) take(first++ / per_expert, result);
    }
  }

  // By expert.
  std::vector<float> factors_of(const PlannedTensor& tensor, const Weights& weights) {
    std::vector<float> factors(weights.experts());
    const auto largest_of = [](const Piece& piece) {
      float largest = 0;
      for (const float value : piece.values) largest = std::max(largest, std::abs(value));
      return largest;
    };
    for_each_piece(tensor, weights, largest_of, [&](std::uint64_t expert, float largest) {
      factors[expert] = std::max(factors[expert], largest);
    });
    for (float& factor : factors) factor = factor_for(*tensor.choice.format, factor);
    return factors;
  }

  void quantize(const PlannedTensor& tensor, const Weights& weights) {
    const GgufRecord& record = tensor.source->record;
    const std::vector<float> factors =
        tensor.choice.has_factor ? factors_of(tensor, weights) : std::vector<float>();
    const auto quantized = [&](Piece& piece) {
      if (!factors.empty())
        for (float& value : piece.values) value /= factors[piece.expert];
      const Geometry geometry(*tensor.choice.format, Order::row_major,
                              piece.values.size() / record.in, record.in);
      const Quantizer quantizer(geometry);
      try {
        quantizer.check(piece.values);
      } catch (const Error& error) {
        fail(error.fault(), "cannot quantize {}, counting from its row {}: {}", record.name,
             piece.expert * record.out + piece.first_row, error.what());
      }
      std::span<const float> importance = tensor.importance;
      if (!importance.empty()) importance = importance.subspan(piece.expert * record.in, record.in);
      Bytes bytes(geometry.size);
      quantizer.quantize(piece.values.data(), importance, importance.empty(),
                         {0, static_cast<std::int64_t>(geometry.rows)}, bytes.data());
      return bytes;
    };
    if (tensor.weights != 0) {
      for_each_piece(tensor, weights, quantized,
                     [&](std::uint64_t /*expert*/, const Bytes& bytes) { sink_(bytes); });
    }
    pad(tensor.bytes);
    put(std::span(factors));
    pad(factors.size() * sizeof(float));
  }

  const Plan& plan_;
  ThreadPool& pool_;
  const ByteSink& sink_;
};

}  // namespace

void write_model(const Plan& plan, ThreadPool& pool, const ByteSink& sink) {
  ModelWriter(plan, pool, sink).write();
}

}  // namespace qj
