#include "formats/layout/panel_layout.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <span>
#include <utility>

#include "formats/descriptor/format.hpp"

namespace qj {

class PanelDealer {
 public:
  explicit PanelDealer(int bytes) { layout_.places_.resize(8 * static_cast<std::size_t>(bytes)); }

  PanelLayout deal(const Format& format, bool header) {
    for (const Field& field : format.fields) {
      if ((field.scope == Scope::row) == header) collect(format, field);
    }
    // Coarse fields come first, as they do for a kernel that walks the unit.
    std::ranges::stable_sort(quads_, [](const Quad& a, const Quad& b) {
      return std::pair(a.span, a.width()) > std::pair(b.span, b.width());
    });
    const std::vector<std::span<const Quad>> batches = form_batches();

    int loose_bytes = static_cast<int>(layout_.places_.size()) / 8;
    for (const auto batch : batches) loose_bytes -= kQuad * words_in(batch);
    for (const Bits& cell : singles_) {
      if (cell.size() != 16 && cell.size() != 32) continue;
      const int column = add_column(static_cast<int>(cell.size()) / 8);
      for (int i = 0; i < std::ssize(cell); ++i) layout_.places_[cell[i]] = {column, i};
      loose_bytes -= layout_.columns_[column].bytes;
    }
    const int first_loose = static_cast<int>(layout_.columns_.size());
    for (const int bytes : {4, 2, 1}) {
      for (; loose_bytes >= bytes; loose_bytes -= bytes) add_column(bytes);
    }
    for (const auto batch : batches) place_batch(batch);
    place_loose_bits(first_loose);
    layout_.plan_moves();
    return layout_;
  }

 private:
  using Bits = std::vector<int>;
  struct Quad {
    std::array<Bits, kQuad> cells;
    int span;
    int width() const { return static_cast<int>(cells[0].size()); }
  };

  static int words_in(std::span<const Quad> batch) {
    return static_cast<int>(batch.size()) * batch[0].width() / 8;
  }

  void collect(const Format& format, const Field& field) {
    std::vector<Bits> cells;
    std::vector<char> seen(layout_.places_.size());
    bool overlaps = false;
    for (int weight = 0; weight < format.unit_weights; weight += field.span) {
      const EntryPlace place = format.place(field, weight);
      Bits bits = cell_bits(*place.cell, place.byte_offset);
      const auto shared =
          std::erase_if(bits, [&](int bit) { return std::exchange(seen[bit], 1) != 0; });
      if (bits.empty()) continue;
      overlaps |= shared != 0;
      cells.push_back(std::move(bits));
    }
    std::size_t next = 0;
    // A cell whose columns serve neighbouring weights is decoded alone.
    const bool read_alone = overlaps || (field.entries.size() > 1 && field.entries[1].column != 0);
    for (; field.width <= 8 && !read_alone && next + kQuad <= cells.size(); next += kQuad) {
      quads_.push_back(
          {{cells[next], cells[next + 1], cells[next + 2], cells[next + 3]}, field.span});
    }
    singles_.insert(singles_.end(), cells.begin() + next, cells.end());
  }

  // A batch is the fewest neighbouring quads of one width that fill whole bytes.
  std::vector<std::span<const Quad>> form_batches() {
    std::vector<std::span<const Quad>> batches;
    for (std::size_t next = 0; next < quads_.size();) {
      const int width = quads_[next].width();
      const std::size_t count = 8 / std::gcd(width, 8);
      const auto batch = std::span(quads_).subspan(next, std::min(count, quads_.size() - next));
      if (batch.size() == count &&
          std::ranges::all_of(batch, [&](const Quad& quad) { return quad.width() == width; })) {
        batches.emplace_back(batch);
        next += count;
      } else {
        std::ranges::copy(quads_[next++].cells, std::back_inserter(singles_));
      }
    }
    return batches;
  }

  // As many codes as possible stay in one piece; the others fill the bits left above them.
  void place_batch(std::span<const Quad> batch) {
    const int width = batch[0].width();
    const int whole_per_byte = 8 / width;
    const int words = words_in(batch);
    const int first = static_cast<int>(layout_.columns_.size());
    std::vector<PanelLayout::Place> slots;
    for (int word = 0; word < words; ++word) {
      add_column(kQuad);
      for (int bit = 0; bit < whole_per_byte * width; ++bit) slots.push_back({first + word, bit});
    }
    for (int word = 0; word < words; ++word) {
      for (int bit = whole_per_byte * width; bit < 8; ++bit) slots.push_back({first + word, bit});
    }
    auto slot = slots.begin();
    for (const Quad& quad : batch) {
      for (int bit = 0; bit < width; ++bit, ++slot) {
        for (int byte = 0; byte < kQuad; ++byte) {
          layout_.places_[quad.cells[byte][bit]] = {slot->column, 8 * byte + slot->bit};
        }
      }
    }
  }

  // The remaining cells, then the reserved bits, as one stream.
  void place_loose_bits(int column) {
    int filled = 0;
    const auto place = [&](int bit) {
      if (layout_.places_[bit].column >= 0) return;
      layout_.places_[bit] = {column, filled++};
      if (filled == 8 * layout_.columns_[column].bytes)
        std::tie(column, filled) = std::tuple(column + 1, 0);
    };
    for (const Bits& cell : singles_) std::ranges::for_each(cell, place);
    for (int bit = 0; bit < std::ssize(layout_.places_); ++bit) place(bit);
  }

  int add_column(int bytes) {
    auto& columns = layout_.columns_;
    columns.push_back({columns.empty() ? 0 : columns.back().offset + columns.back().bytes, bytes});
    return static_cast<int>(columns.size()) - 1;
  }

  PanelLayout layout_;
  std::vector<Quad> quads_;
  std::vector<Bits> singles_;
};

PanelLayout PanelLayout::of_unit(const Format& format) {
  return PanelDealer(format.unit_bytes).deal(format, false);
}

PanelLayout PanelLayout::of_header(const Format& format) {
  return PanelDealer(format.header_bytes).deal(format, true);
}

}  // namespace qj
