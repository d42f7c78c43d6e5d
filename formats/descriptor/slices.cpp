#include "formats/descriptor/slices.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace qj {
namespace {

constexpr int kMaxEntries = 4096;
constexpr int kMaxBit = 1 << 16;
constexpr int kMaxSlices = 1024;
constexpr int kMaxAxes = 8;

int width_of(const Cell& cell) {
  int width = 0;
  for (const BitRun& run : cell) width += run.width;
  return width;
}

}  // namespace

std::vector<Region::Piece> Region::expand(const TomlValue& slice) const {
  const auto first =
      8 * slice.at("byte").integer(0, kMaxBit) + slice.integer_or("bit", 0, 0, kMaxBit);
  const auto width = slice.at("width").integer(1, kMaxBit);
  const auto column = static_cast<int>(slice.integer_or("first_column", 0, 0, kMaxEntries));
  std::vector<Piece> pieces = {{{static_cast<int>(first), static_cast<int>(width)}, column}};
  int columns = 1;
  const std::optional<TomlValue> repeat = slice.find("repeat");
  for (const TomlValue& axis : repeat ? repeat->items(kMaxAxes) : std::vector<TomlValue>()) {
    if (!axis.is_list() || axis.items(kMaxAxes).size() != 2) {
      axis.reject(R"(must be a pair: [count, step in bits] or [count, "column"])");
    }
    const std::vector<TomlValue> pair = axis.items(2);
    const auto count = static_cast<int>(pair[0].integer(1, kMaxEntries));
    const std::size_t inner = pieces.size();
    if (inner * count > kMaxEntries)
      axis.reject("gives over {} entries; lower a count", kMaxEntries);
    const bool steps_columns = pair[1].is_text();
    const int column_step = !steps_columns                               ? 0
                            : pair[1].choice({"column", "-column"}) == 0 ? columns
                                                                         : -columns;
    const int step = steps_columns ? 0 : static_cast<int>(pair[1].integer(-kMaxBit, kMaxBit));
    for (std::size_t i = inner; i < inner * count; ++i) {
      Piece piece = pieces[i - inner];
      piece.run.first += step;
      piece.column += column_step;
      if (piece.column < 0) axis.reject("reaches below column 0; raise first_column");
      pieces.push_back(piece);
    }
    columns *= steps_columns ? count : 1;
  }
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const BitRun run = pieces[i].run;
    if (run.first < 0 || run.first + run.width > std::ssize(owners_)) {
      slice.reject(
          "entry {} reaches byte {}, outside the {} of {} bytes; check byte, width and the "
          "steps, which count bits",
          i, run.first < 0 ? (run.first - 7) / 8 : (run.first + run.width - 1) / 8, name_,
          owners_.size() / 8);
    }
  }
  return pieces;
}

void Region::claim(const TomlValue& where, BitRun run, const std::string& owner) {
  for (int bit = run.first; bit < run.first + run.width; ++bit) {
    if (!owners_[bit].empty()) {
      where.reject("bit {} of byte {} already belongs to {}; check the offsets and steps of both",
                   bit % 8, bit / 8, owners_[bit]);
    }
    owners_[bit] = owner;
  }
}

void Region::assign(const TomlValue& slices, Field& field, Sharing sharing) {
  std::vector<Cell> bits;
  for (const TomlValue& slice : slices.items(kMaxSlices)) {
    slice.allow_keys({"byte", "bit", "width", "repeat", "first_entry", "first_column"});
    std::size_t entry = slice.integer_or("first_entry", 0, 0, kMaxEntries);
    for (const Piece& piece : expand(slice)) {
      bits.resize(std::max(bits.size(), entry + 1));
      field.entries.resize(bits.size());
      if (!bits[entry].empty() && field.entries[entry].column != piece.column) {
        slice.reject(
            "entry {} is in another column than before; give its slices the same "
            "\"column\" axes",
            entry);
      }
      field.entries[entry].column = piece.column;
      bits[entry].push_back(piece.run);
      if (width_of(bits[entry++]) > 32)
        slice.reject("makes an entry wider than 32 bits; narrow it");
    }
  }
  field.width = width_of(bits[0]);
  std::map<Cell, int> cell_numbers;
  std::set<BitRun> claimed;
  for (std::size_t entry = 0; entry < bits.size(); ++entry) {
    const Cell& cell = bits[entry];
    if (cell.empty())
      slices.reject("entry {} has no bits; check first_entry and the counts", entry);
    if (width_of(cell) != field.width) {
      slices.reject("entry {} has {} bits but entry 0 has {}; check first_entry and the counts",
                    entry, width_of(cell), field.width);
    }
    const auto [known, is_new] = cell_numbers.emplace(cell, field.cells.size());
    if (is_new) {
      for (const BitRun& run : cell) {
        if (sharing == Sharing::whole_cells || claimed.insert(run).second)
          claim(slices, run, fmt::format("{}[{}]", field.name, entry));
      }
      field.cells.push_back(cell);
    }
    field.entries[entry].cell = known->second;
  }
}

void Region::reserve(const TomlValue& slice) {
  for (const Piece& piece : expand(slice)) claim(slice, piece.run, "`reserved`");
}

void Region::require_all_owned(const TomlValue& size_key) const {
  const auto gap = std::ranges::find(owners_, "");
  if (gap == owners_.end()) return;
  const auto first = gap - owners_.begin();
  const auto width = std::find_if(gap, owners_.end(), [](auto& o) { return !o.empty(); }) - gap;
  size_key.reject(
      "{} bits of the {} from bit {} of byte {} belong to no field; cover them, or list "
      "them in `reserved` as {{ byte = {}, bit = {}, width = {} }}",
      width, name_, first % 8, first / 8, first / 8, first % 8, width);
}

}  // namespace qj
