// Moves bytes into and out of panels, a 32-bit word at a time.
#include <algorithm>
#include <array>
#include <cstring>

#include "formats/arithmetic.hpp"
#include "formats/layout/panel_layout.hpp"

namespace qj {
namespace {

using Four [[gnu::vector_size(16)]] = std::uint32_t;
using Eight [[gnu::vector_size(32)]] = std::uint32_t;
using Lanes = std::array<std::uint32_t, kPanelRows>;

template <class T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store(void* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
}

// Turns four words of each of four rows into a vector for each word.
void transpose(const std::uint8_t* rows, std::size_t row_stride, std::uint32_t* words) {
  const auto row = [&](int index) { return load<Four>(rows + index * row_stride); };
  const Four low01 = __builtin_shufflevector(row(0), row(1), 0, 4, 1, 5);
  const Four low23 = __builtin_shufflevector(row(2), row(3), 0, 4, 1, 5);
  const Four high01 = __builtin_shufflevector(row(0), row(1), 2, 6, 3, 7);
  const Four high23 = __builtin_shufflevector(row(2), row(3), 2, 6, 3, 7);
  store(words, __builtin_shufflevector(low01, low23, 0, 1, 4, 5));
  store(words + kPanelRows, __builtin_shufflevector(low01, low23, 2, 3, 6, 7));
  store(words + 2 * kPanelRows, __builtin_shufflevector(high01, high23, 0, 1, 4, 5));
  store(words + 3 * kPanelRows, __builtin_shufflevector(high01, high23, 2, 3, 6, 7));
}

template <class Vector, class Moves>
[[gnu::always_inline]] inline void deal(const Moves& moves, const std::uint32_t* words,
                                        Lanes& column) {
  constexpr int kLanes = sizeof(Vector) / 4;
  Vector parts[kPanelRows / kLanes] = {};
  for (const auto [word, shift, mask] : moves) {
    for (int i = 0; i < kPanelRows / kLanes; ++i) {
      Vector bits;
      std::memcpy(&bits, words + word * kPanelRows + i * kLanes, sizeof bits);
      parts[i] |= (shift >= 0 ? bits << shift : bits >> -shift) & mask;
    }
  }
  std::memcpy(column.data(), parts, sizeof column);
}

template <class Narrow>
void store_column(const Lanes& column, std::uint8_t* to) {
  std::array<Narrow, kPanelRows> narrowed{};
  std::ranges::copy(column, narrowed.begin());
  store(to, narrowed);
}

template <class Vector, class Moves>
[[gnu::always_inline]] inline void fill_columns(const std::vector<PanelLayout::Column>& columns,
                                                const Moves& moves, const std::uint32_t* words,
                                                std::uint8_t* panel) {
  for (std::size_t index = 0; index < columns.size(); ++index) {
    Lanes column;
    deal<Vector>(moves[index], words, column);
    std::uint8_t* to = panel + kPanelRows * columns[index].offset;
    switch (columns[index].bytes) {
      case 4: store(to, column); break;
      case 2: store_column<std::uint16_t>(column, to); break;
      default: store_column<std::uint8_t>(column, to);
    }
  }
}

// Single bits take a move each, which makes wider vectors worth a check of the CPU.
template <class... Arguments>
[[gnu::target("avx2")]] void fill_columns_wide(const Arguments&... arguments) {
  fill_columns<Eight>(arguments...);
}

}  // namespace

void PanelLayout::plan_moves() {
  moves_.resize(columns_.size());
  for (int bit = 0; bit < std::ssize(places_); ++bit) {
    const Place to = places_[bit];
    const Move wanted = {bit / 32, to.bit - bit % 32, 0};
    std::vector<Move>& moves = moves_[to.column];
    auto move = std::ranges::find_if(moves, [&](const Move& other) {
      return other.word == wanted.word && other.shift == wanted.shift;
    });
    if (move == moves.end()) move = moves.insert(move, wanted);
    move->mask |= 1U << to.bit;
  }
  // Sorted by direction, the branch on it is predictable.
  for (std::vector<Move>& moves : moves_) std::ranges::sort(moves, {}, &Move::shift);
}

void PanelLayout::interleave(const std::uint8_t* rows, std::size_t row_stride, std::uint8_t* panel,
                             std::vector<std::uint32_t>& scratch) const {
  const std::size_t words = round_up<std::size_t>(places_.size(), 128) / 32;
  scratch.resize(words * kPanelRows);
  for (std::size_t word = 0; word < words; word += 4) {
    for (int row = 0; row < kPanelRows; row += 4) {
      transpose(rows + row * row_stride + 4 * word, row_stride, &scratch[word * kPanelRows + row]);
    }
  }
  if (__builtin_cpu_supports("avx2"))
    return fill_columns_wide(columns_, moves_, scratch.data(), panel);
  fill_columns<Four>(columns_, moves_, scratch.data(), panel);
}

void PanelLayout::extract(const std::uint8_t* panel, int lane, std::uint8_t* row) const {
  std::fill_n(row, places_.size() / 8, 0);
  for (std::size_t index = 0; index < columns_.size(); ++index) {
    const auto [offset, bytes] = columns_[index];
    std::uint32_t column = 0;
    std::memcpy(&column, panel + kPanelRows * offset + lane * bytes, bytes);
    for (const auto [word, shift, mask] : moves_[index]) {
      const std::uint32_t bits = shift >= 0 ? (column & mask) >> shift : (column & mask) << -shift;
      store(row + 4 * word, load<std::uint32_t>(row + 4 * word) | bits);
    }
  }
}

}  // namespace qj
