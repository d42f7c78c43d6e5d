#include "formats/layout/interleaving.hpp"

#include <algorithm>
#include <cstring>
#include <map>

namespace qj {

Interleaving::Interleaving(std::string name, FormatPtr format, int rows)
    : name_(std::move(name)),
      format_(std::move(format)),
      rows_(rows),
      header_{format_->header_bytes},
      block_{format_->block_bytes} {}

void Interleaving::add(const Field& field, const Field& woven) {
  Part& part = field.scope == Scope::row ? header_ : block_;
  std::map<std::pair<int, int>, std::uint32_t> masks;
  for (std::size_t entry = 0; entry < woven.entries.size(); ++entry) {
    const Cell& from = woven.cells[woven.entries[entry].cell];
    Cell to = field.cells[entry % field.cells.size()];
    const auto row = static_cast<int>(entry / field.cells.size());
    for (BitRun& run : to) run.first += 32 * part.row_words() * row;
    if (woven.is_computed()) {
      part.recodings.push_back({from, to, woven.computation});
      continue;
    }
    const std::vector<int> sources = cell_bits(from);
    auto source = sources.begin();
    for (const int bit : cell_bits(to)) masks[{bit / 32, *source++ - bit % 32}] |= 1U << bit % 32;
  }
  for (const auto& [place, mask] : masks) part.moves.push_back({place.first, place.second, mask});
}

void Interleaving::restore(const std::uint8_t* woven, std::uint64_t in, std::uint8_t* plain) const {
  const std::uint64_t blocks = in / format_->block_weights;
  const std::uint64_t row_stride = header_.row_bytes + blocks * block_.row_bytes;
  // Windows reach a word before and after the bytes that they are meant for.
  constexpr int kLead = 4;
  const int most_words = rows_ * std::max(header_.row_words(), block_.row_words());
  std::vector<std::uint8_t> source(kLead + 4 * most_words + kCellSlack);
  std::vector<std::uint32_t> words(most_words + kCellSlack);

  const auto restore_next = [&](const Part& part) {
    std::copy_n(woven, rows_ * part.row_bytes, &source[kLead]);
    std::ranges::fill(words, 0);
    for (const auto& [word, first_bit, mask] : part.moves) {
      const unsigned bit = 8 * kLead + first_bit;
      std::uint64_t window = 0;
      std::memcpy(&window, &source[bit / 8], sizeof window);
      words[word] |= window >> bit % 8 & mask;
    }
    for (const auto& [from, to, computation] : part.recodings) {
      write_cell(reinterpret_cast<std::uint8_t*>(words.data()), to,
                 compute_code(computation, read_cell(&source[kLead], from), 0));
    }
    for (int row = 0; row < rows_; ++row)
      std::memcpy(plain + row * row_stride, &words[row * part.row_words()], part.row_bytes);
    woven += rows_ * part.row_bytes;
    plain += part.row_bytes;
  };
  restore_next(header_);
  for (std::uint64_t block = 0; block < blocks; ++block) restore_next(block_);
}

}  // namespace qj
