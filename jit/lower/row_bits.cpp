#include "jit/lower/row_bits.hpp"

#include <algorithm>
#include <bit>
#include <climits>

#include "formats/arithmetic.hpp"

namespace qj {

RowBits::RowBits(Builder& builder, int row_bytes, int row)
    : builder_(builder),
      lanes_(builder.target().lanes()),
      row_bytes_(row_bytes),
      row_(row),
      window_bytes_(static_cast<int>(std::bit_floor(std::min<unsigned>(row_bytes, 16)))) {}

Value RowBits::codes(std::span<const PlacedCell> cells, int width) const {
  return join(cells, low_mask(width));
}

Value RowBits::low_bits(std::span<const PlacedCell> cells) const { return join(cells, ~0U); }

std::optional<Address> RowBits::as_array(std::span<const PlacedCell> cells, int bytes,
                                         int step) const {
  const int first = cells[0].origin + cells[0].cell->front().first;
  for (int lane = 0; lane < lanes_; ++lane) {
    const auto [cell, origin] = cells[lane];
    if (*cell != Cell{{first + 8 * step * lane - origin, 8 * bytes}}) return {};
  }
  return first % 8 == 0 ? std::optional(Address{Pointer::weights, first / 8, row_}) : std::nullopt;
}

// Bits outside `wanted` are cleared.
Value RowBits::join(std::span<const PlacedCell> cells, std::uint32_t wanted) const {
  const std::vector<Piece> pieces = pieces_of(cells);
  Value joined = kNoValue;
  std::uint32_t stray = 0;  // bits that may be set, and belong to no piece so far
  for (const Piece& piece : pieces) {
    const std::optional<Loaded> elements = load_elements(piece);
    const Loaded source = elements ? *elements : load_window(piece);
    const Value moved = align(source, piece.to);
    Lanes masks{};
    for (int lane = 0; lane < lanes_; ++lane) {
      if (piece.from[lane] != kAbsent)
        masks[lane] = static_cast<int>(low_mask(piece.width) << piece.to);
    }
    // Later pieces overwrite their own bits, where that is one instruction.
    const bool overwrites = builder_.target().has(kAvx512) || pieces.size() == 1;
    if (joined == kNoValue && overwrites) {
      joined = moved;
      stray = source.bits == 32 ? ~0U : low_mask(source.bits - source.at[0] + piece.to);
    } else if (overwrites) {
      joined = builder_(Op::select_bits, joined, moved, constant(masks));
    } else {
      joined =
          builder_.accumulate(Op::bit_or, joined, builder_(Op::bit_and, moved, constant(masks)));
    }
  }
  return (stray & ~wanted) != 0 ? builder_(Op::bit_and, joined, builder_.splat(wanted)) : joined;
}

std::vector<RowBits::Piece> RowBits::pieces_of(std::span<const PlacedCell> cells) const {
  const int reach = 8 * std::min(window_bytes_, 4);
  std::vector<Piece> pieces;
  for (int lane = 0; lane < lanes_; ++lane) {
    int to = 0;
    for (const BitRun& run : *cells[lane].cell) {
      const int end = cells[lane].origin + run.first + run.width;
      for (int from = end - run.width; from < end;) {
        const int width = std::min(end - from, reach - from % 8);
        auto piece = std::ranges::find_if(
            pieces, [&](const Piece& other) { return other.to == to && other.width == width; });
        if (piece == pieces.end()) {
          piece = pieces.insert(piece, {to, width});
          piece->from.fill(kAbsent);
        }
        piece->from[lane] = from;
        from += width;
        to += width;
      }
    }
  }
  std::vector<Piece> loadable;
  for (const Piece& piece : pieces) {
    const std::vector<Piece> parts = load_elements(piece) ? std::vector{piece} : by_window(piece);
    loadable.insert(loadable.end(), parts.begin(), parts.end());
  }
  return loadable;
}

// Parts of the piece, each of which one load reaches.
std::vector<RowBits::Piece> RowBits::by_window(const Piece& piece) const {
  std::vector<Piece> parts;
  for (Piece rest = piece;;) {
    int lowest = INT_MAX;
    for (const int from : rest.from) lowest = from != kAbsent ? std::min(lowest, from / 8) : lowest;
    if (lowest == INT_MAX) return parts;
    Piece& part = parts.emplace_back(rest);
    for (int lane = 0; lane < lanes_; ++lane) {
      const bool inside = rest.from[lane] + piece.width <= 8 * (lowest + window_bytes_);
      (inside ? rest : part).from[lane] = kAbsent;
    }
  }
}

// Where the lanes read like bits of consecutive bytes, words or double words.
std::optional<RowBits::Loaded> RowBits::load_elements(const Piece& piece) const {
  const int bits = piece.from[1] - piece.from[0];
  const int byte = piece.from[0] / 8;
  if (piece.from[0] == kAbsent || (bits != 8 && bits != 16 && bits != 32) ||
      piece.from[0] % 8 + piece.width > bits || byte + lanes_ * bits / 8 > row_bytes_) {
    return {};
  }
  for (int lane = 0; lane < lanes_; ++lane) {
    if (piece.from[lane] != piece.from[0] + lane * bits) return {};
  }
  const Op load = bits == 8 ? Op::load8 : bits == 16 ? Op::load16 : Op::load;
  Loaded loaded = {builder_.load(load, {Pointer::weights, byte, row_}), {}, bits};
  loaded.at.fill(piece.from[0] % 8);
  return loaded;
}

RowBits::Loaded RowBits::load_window(const Piece& piece) const {
  int low = INT_MAX;
  int high = 0;
  for (const int from : piece.from) {
    if (from == kAbsent) continue;
    low = std::min(low, from / 8);
    high = std::max(high, ceil_div(from + piece.width, 8));
  }
  // Bits that lie high in their lane reach any place by one shift to the right.
  const int bytes = high - low <= 4 ? std::min(window_bytes_, 4) : window_bytes_;
  const int start = std::max(0, high - bytes);
  Loaded loaded = {builder_.emit({.op = Op::broadcast_bytes,
                                  .immediate = bytes,
                                  .address = {Pointer::weights, start, row_}}),
                   {},
                   32};
  Lanes control{};
  for (int lane = 0; lane < lanes_; ++lane) {
    loaded.at[lane] = piece.from[lane] == kAbsent ? kAbsent : piece.from[lane] - 8 * start;
    if (bytes <= 4 || loaded.at[lane] == kAbsent) continue;
    const int first = std::max(0, ceil_div(loaded.at[lane] + piece.width, 8) - 4);
    control[lane] = 0x03020100 + 0x01010101 * first;
    loaded.at[lane] -= 8 * first;
  }
  if (bytes > 4) loaded.value = builder_(Op::shuffle8, loaded.value, constant(control));
  return loaded;
}

Value RowBits::align(const Loaded& loaded, int to) const {
  Lanes right{};
  Lanes left{};
  for (int lane = 0; lane < lanes_; ++lane) {
    const bool absent = loaded.at[lane] == kAbsent;
    right[lane] = absent ? kAbsent : std::max(loaded.at[lane] - to, 0);
    left[lane] = absent ? kAbsent : std::max(to - loaded.at[lane], 0);
  }
  return shift_each(Op::shift_left32, Op::shift_left_each,
                    shift_each(Op::shift_right32, Op::shift_right_each, loaded.value, right), left);
}

Value RowBits::shift_each(Op by_one, Op by_each, Value value, const Lanes& counts) const {
  const std::span used = std::span(counts).first(lanes_);
  const int most = std::ranges::max(used);
  const bool alike = std::ranges::all_of(used, [&](int n) { return n == most || n == kAbsent; });
  return alike ? builder_.shift(by_one, value, most) : builder_(by_each, value, constant(counts));
}

Value RowBits::constant(const Lanes& lanes) const {
  return builder_.pattern(std::as_bytes(std::span(lanes).first(lanes_)));
}

}  // namespace qj
