// Moves bytes into and out of panels, a 32-bit word at a time.
#include <algorithm>
#include <cstring>

#include "formats/panel_layout.hpp"

namespace qj {
namespace {

template <class T>
using Lanes [[gnu::vector_size(kPanelRows * sizeof(T))]] = T;

template <class T>
void store_column(const Lanes<std::uint32_t>& words, std::uint8_t* to) {
  const auto narrowed = __builtin_convertvector(words, Lanes<T>);
  std::memcpy(to, &narrowed, sizeof narrowed);
}

std::uint32_t load_word(const std::uint8_t* from) {
  std::uint32_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return word;
}

}  // namespace

void PanelLayout::plan_moves() {
  moves_.resize(columns_.size());
  for (int bit = 0; bit < std::ssize(places_); ++bit) {
    const Place to = places_[bit];
    std::vector<Move>& moves = moves_[to.column];
    // Join an earlier move if its word and shift also bring this bit to its place.
    auto move = std::ranges::find_if(moves, [&](const Move& other) {
      const int from = bit - 8 * word_offsets_[other.word];
      return from < 32 && from + other.left - other.right == to.bit;
    });
    if (move == moves.end()) {
      if (word_offsets_.empty() || bit / 8 >= word_offsets_.back() + 4) {
        word_offsets_.push_back(bit / 8);
      }
      const int shift = to.bit - (bit - 8 * word_offsets_.back());
      const int word = static_cast<int>(word_offsets_.size()) - 1;
      move = moves.insert(moves.end(), {word, std::max(shift, 0), std::max(-shift, 0), 0});
    }
    move->mask |= 1U << to.bit;
  }
}

void PanelLayout::interleave(const std::uint8_t* rows, std::size_t row_stride,
                             std::uint8_t* panel) const {
  for (std::size_t index = 0; index < columns_.size(); ++index) {
    Lanes<std::uint32_t> column{};
    Lanes<std::uint32_t> words{};
    int loaded = -1;
    for (const Move& move : moves_[index]) {
      if (move.word != loaded) {
        const std::uint8_t* from = rows + word_offsets_[move.word];
        for (int row = 0; row < kPanelRows; ++row) words[row] = load_word(from + row * row_stride);
        loaded = move.word;
      }
      column |= (words << move.left >> move.right) & move.mask;
    }
    std::uint8_t* to = panel + kPanelRows * columns_[index].offset;
    switch (columns_[index].bytes) {
      case 4: store_column<std::uint32_t>(column, to); break;
      case 2: store_column<std::uint16_t>(column, to); break;
      default: store_column<std::uint8_t>(column, to);
    }
  }
}

void PanelLayout::extract(const std::uint8_t* panel, int lane, std::uint8_t* row) const {
  std::fill_n(row, places_.size() / 8, 0);
  for (std::size_t index = 0; index < columns_.size(); ++index) {
    const auto [offset, bytes] = columns_[index];
    std::uint32_t column = 0;
    std::memcpy(&column, panel + kPanelRows * offset + lane * bytes, bytes);
    for (const Move& move : moves_[index]) {
      std::uint8_t* to = row + word_offsets_[move.word];
      const std::uint32_t word = load_word(to) | (column & move.mask) >> move.left << move.right;
      std::memcpy(to, &word, sizeof word);
    }
  }
}

}  // namespace qj
