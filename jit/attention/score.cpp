// Dot products along the rows of K. Each leaves a vector of parts, and those of a strip are summed
// and transposed at once: first within 128 bits, for a quad of positions, and then across them.
#include "formats/arithmetic.hpp"
#include "formats/range.hpp"
#include "jit/attention/steps.hpp"
#include "jit/lower/row_decoder.hpp"

namespace qj {
namespace {

constexpr int kQuadsInStrip = kPanelRows / kQuad;

// By position of the quad, and then by row of q.
using QuadParts = std::array<std::vector<Value>, kQuad>;

// A sum for each pair, a key for each position, and a few for q and for decoding.
bool fits_registers(Target target, std::int64_t positions, std::int64_t rows) {
  return positions * (rows + 1) + 4 <= target.registers();
}

// These positions share each load of q.
void multiply_positions(Builder& builder, const Format& format, const AttentionVariant& variant,
                        Range rows, int first, int count, QuadParts& parts) {
  std::vector<RowDecoder> decoders;
  for (int position = first; position < first + count; ++position) {
    decoders.emplace_back(builder, format, variant.width, position);
    parts[position].assign(rows.size(), kNoValue);
  }
  std::vector<Value> keys(count);
  for (int column = 0; column < variant.width; column += builder.target().lanes()) {
    for (int i = 0; i < count; ++i) keys[i] = decoders[i].decode(column);
    for (auto row = static_cast<int>(rows.first); row < rows.last; ++row) {
      const int offset = 4 * (row * padded_query_floats(variant.width) + column);
      const Value q = builder.load(Op::load_carried, {Pointer::queries, offset});
      for (int i = 0; i < count; ++i) {
        Value& part = parts[first + i][row - rows.first];
        part = builder.multiply_add(part, keys[i], q);
      }
    }
  }
}

// Every 128 bits of a result hold a part of each of the four positions' scores.
std::vector<Value> multiply_quad(Builder& builder, const Format& format,
                                 const AttentionVariant& variant, Range rows) {
  int together = kQuad;
  while (together > 1 && !fits_registers(builder.target(), together, rows.size())) together /= 2;
  QuadParts parts;
  for (int position = 0; position < kQuad; ++position) {
    if (position % together == 0)
      multiply_positions(builder, format, variant, rows, position, together, parts);
    for (int row = 0; position % 2 == 1 && row < rows.size(); ++row) {
      parts[position][row] =
          join_across32(builder, Op::add_float, parts[position - 1][row], parts[position][row]);
    }
  }
  std::vector<Value> quads(rows.size());
  for (int row = 0; row < rows.size(); ++row)
    quads[row] = join_across64(builder, Op::add_float, parts[1][row], parts[3][row]);
  return quads;
}

}  // namespace

void emit_score(Builder& builder, const Format& format, const AttentionVariant& variant) {
  const int vector_bytes = builder.target().vector_bytes();
  const int parts = builder.target().lanes() / kQuad;
  for (int i = 0; i < variant.rows * kQuadsInStrip; ++i) builder.allocate_local();
  const auto kept = [&](int row, int quad) {
    return Address{Pointer::locals, (row * kQuadsInStrip + quad) * vector_bytes};
  };

  builder.loop(kEachGroup);
  builder.loop(kQuadsInStrip);
  prefetch_listed_lines(builder, kQuad * ceil_div(row_bytes_of(format, variant.width), kLineBytes));
  // Decoding the keys twice costs less than a load of q for every product.
  const std::uint64_t bands = fits_registers(builder.target(), 2, variant.rows) ? 1 : 2;
  for (std::uint64_t band = 0; band < bands; ++band) {
    // This ends the block, so that no key is kept.
    if (band != 0) builder.advance(Pointer::scores, 0);
    const Range rows = Share{band, bands}.of(variant.rows);
    auto row = static_cast<int>(rows.first);
    for (const Value quad : multiply_quad(builder, format, variant, rows)) {
      Address place = kept(row++, 0);
      place.trip_bytes = vector_bytes;
      builder.store(place, quad);
    }
  }
  builder.load(Op::step, {Pointer::weights});
  builder.end_loop();

  for (int row = 0; row < variant.rows; ++row) {
    for (int quad = 0; quad < kQuadsInStrip; quad += parts) {
      Value scores = kNoValue;
      for (int part = 0; part < parts; ++part) {
        const Value term = builder.emit({.op = Op::load_rows,
                                         .address = kept(row, quad).plus({.offset = 16}, part),
                                         .step = {.offset = vector_bytes}});
        scores = builder.accumulate(Op::add_float, scores, term);
      }
      builder.store({Pointer::scores, 4 * (row * kPanelRows + quad * kQuad)}, scores);
    }
  }
  builder.advance(Pointer::scores, 4 * kPanelRows * variant.rows);
  builder.end_loop();
}

}  // namespace qj
