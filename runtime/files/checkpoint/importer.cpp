#include "runtime/files/checkpoint/importer.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "formats/arithmetic.hpp"
#include "formats/layout/repack.hpp"

namespace qj {
namespace {

// The names that change within a layer: the row, the input, and the input's place in a stored row.
constexpr std::string_view kRowName = "n";
constexpr std::array<std::string_view, 2> kColumnNames = {"k", "j"};
constexpr int kMostMovedBits = 56;

struct Column {
  std::int64_t input;
  std::int64_t place;
};

// A formula whose other names have their values.
class Addressing {
 public:
  Addressing(const Formula& formula, const Layer& layer) : formula_(formula) {
    if (formula.names().size() > Values().size())
      fail(Fault::descriptor, "'{}' has too many names", formula.text());
    for (std::size_t i = 0; i < formula.names().size(); ++i) {
      const std::string& name = formula.names()[i];
      const int slot = name == kRowName          ? 0
                       : name == kColumnNames[0] ? 1
                       : name == kColumnNames[1] ? 2
                                                 : -1;
      if (slot >= 0) {
        slots_[slot] = i;
      } else {
        values_[i] = layer.integer(name);
      }
    }
  }

  bool separates() const { return formula_.separates(kRowName, kColumnNames); }
  std::int64_t at(std::int64_t row, Column column) const {
    std::array<std::int64_t, kSpare + 1> values{};
    std::ranges::copy(values_, values.begin());
    values[slots_[0]] = row;
    values[slots_[1]] = column.input;
    values[slots_[2]] = column.place;
    return formula_.integer(values);
  }

 private:
  static constexpr std::size_t kSpare = 12;
  using Values = std::array<std::int64_t, kSpare>;

  const Formula& formula_;
  Values values_{};
  std::array<std::size_t, 3> slots_ = {kSpare, kSpare, kSpare};
};

// One array, as the bits that each weight finds in it.
class ArrayReader {
 public:
  ArrayReader(const Layer& layer, const std::string& name)
      : array_(*layer.find(name)),
        rule_(layer.scheme().arrays.at(name)),
        index_(rule_.index, layer),
        bit_(rule_.bit, layer),
        width_(rule_.width ? layer.integer(*rule_.width) : array_.type->bits),
        expert_bits_(static_cast<std::int64_t>(8 * array_.bytes.size() / layer.experts())) {
    if (width_ < 1 || width_ > 32)
      fail(Fault::unsupported, "'{}' would have codes of {} bits; check the config", array_.name,
           width_);
    if (rule_.ambiguous_code) ambiguous_code_ = layer.integer(*rule_.ambiguous_code);
    if (rule_.fixed_code && layer.options().meet(rule_.fixed_when)) {
      fixed_code_ = layer.integer(*rule_.fixed_code);
      Choices causes = rule_.fixed_when;
      causes.insert(layer.scheme().when.begin(), layer.scheme().when.end());
      fixed_by_ = layer.options().describe(causes);
    }
    if (!rule_.table.empty()) table_ = layer.table(rule_.table);
  }

  int width() const { return static_cast<int>(width_); }
  // Whether each row finds its bits equally far from where it finds its first.
  bool is_regular() const {
    return index_.separates() && bit_.separates() && !rule_.ambiguous_code && !fixed_code_;
  }
  std::int64_t address(std::uint64_t expert, std::int64_t row, Column column) const {
    const std::int64_t index = index_.at(row, column);
    const std::int64_t bit = bit_.at(row, column);
    if (index < 0 || index > expert_bits_ || bit < 0 || bit > expert_bits_) reject_address();
    return static_cast<std::int64_t>(expert) * expert_bits_ + index * array_.type->bits + bit;
  }

  std::uint64_t bits(std::int64_t address, int count) const {
    const std::uint64_t byte = address / 8;
    std::uint64_t window = 0;
    if (address >= 0 && byte + sizeof window <= array_.bytes.size()) {
      std::memcpy(&window, &array_.bytes[byte], sizeof window);
    } else {
      if (address < 0 || address + count > 8 * std::ssize(array_.bytes)) reject_address();
      std::memcpy(&window, &array_.bytes[byte], array_.bytes.size() - byte);
    }
    return window >> address % 8 & ((std::uint64_t{1} << count) - 1);
  }

  std::uint32_t code(std::uint64_t expert, std::int64_t row, Column column) const {
    const std::uint32_t code = bits(address(expert, row, column), width());
    if (fixed_code_ && code != *fixed_code_) {
      fail(Fault::unsupported,
           "'{}' holds the code {} for element ({}, {}), but by the config, which has {}, each is "
           "{}; correct the config, or use another checkpoint of the model",
           array_.name, code, row, column.input, fixed_by_, *fixed_code_);
    }
    if (code != ambiguous_code_) return code;
    fail(Fault::unsupported,
         "'{}' holds the code {} for element ({}, {}), which its own libraries read in different "
         "ways; "
         "use another checkpoint of the model",
         array_.name, code, row, column.input);
  }

  float number(std::uint32_t code) const {
    if (rule_.table.empty()) return float_of_bits(*array_.type, code);
    if (code >= table_.size()) reject_address();
    return table_[code];
  }

 private:
  [[noreturn]] void reject_address() const {
    fail(Fault::unsupported,
         "its scheme reads past the end of '{}', or of its table; check the config", array_.name);
  }

  const StoredArray& array_;
  const ArrayRule& rule_;
  Addressing index_;
  Addressing bit_;
  std::int64_t width_;
  std::int64_t expert_bits_;
  std::int64_t ambiguous_code_ = -1;
  std::optional<std::int64_t> fixed_code_;
  std::string fixed_by_;  // the options
  std::vector<float> table_;
};

// Fills one field of a row.
class FieldImporter {
 public:
  FieldImporter(const Layer& layer, const Format& format, const Field& field,
                std::span<const std::uint32_t> inputs) {
    const auto found = layer.scheme().fields.find(field.name);
    if (found == layer.scheme().fields.end())
      fail(Fault::descriptor, "the scheme {} has no source for the field {}; add it under [field]",
           layer.scheme().name, field.name);
    formula_ = &found->second;
    is_copied_ = layer.find(formula_->text()) != nullptr;
    for (const std::string& name : formula_->names()) {
      const bool is_array = layer.find(name) != nullptr;
      if (is_array) sources_.push_back({ArrayReader(layer, name), constants_.size()});
      constants_.push_back(is_array ? 0 : layer.number(name));
    }
    if (is_copied_ ? sources_[0].reader.width() > field.width : field.type != FieldType::f32) {
      fail(Fault::descriptor,
           "in the scheme {}, the field {} must be as wide as its array, or for a formula f32",
           layer.scheme().name, field.name);
    }
    list_targets(format, field, layer.in(), inputs);
    if (is_copied_ && sources_[0].reader.is_regular()) plan_moves(sources_[0].reader);
  }

  // `words` is the row's bytes.
  void fill(std::uint64_t expert, std::int64_t row, std::span<std::uint64_t> words) const {
    if (!moves_.empty()) {
      const ArrayReader& reader = sources_[0].reader;
      const std::int64_t first = reader.address(expert, row, targets_[0].column);
      for (const auto& [to, from, count] : moves_)
        words[to / 64] |= reader.bits(first + from, count) << to % 64;
      return;
    }
    std::vector<float> values = constants_;
    for (const auto& [column, cell, byte] : targets_) {
      std::uint32_t code = 0;
      for (const auto& [reader, name] : sources_) {
        code = reader.code(expert, row, column);
        if (!is_copied_) values[name] = reader.number(code);
      }
      write_cell(reinterpret_cast<std::uint8_t*>(words.data()) + byte, *cell,
                 is_copied_ ? code : std::bit_cast<std::uint32_t>(formula_->number(values)));
    }
  }

 private:
  struct Source {
    ArrayReader reader;
    std::size_t name;  // among the formula's
  };
  struct Target {
    Column column;
    const Cell* cell;
    std::int64_t byte;  // of its block
  };
  // Within one word of the row.
  struct Move {
    std::int64_t to;
    std::int64_t from;
    int count;
  };

  void list_targets(const Format& format, const Field& field, std::uint64_t in,
                    std::span<const std::uint32_t> inputs) {
    const bool in_header = field.scope == Scope::row;
    for (std::int64_t block = 0; block < (in_header ? 1 : in / format.block_weights); ++block) {
      int next_cell = 0;
      for (std::int64_t entry = 0; entry < std::ssize(field.entries); ++entry) {
        if (field.entries[entry].cell != next_cell) continue;
        const std::int64_t place = block * format.block_weights + entry * field.span;
        targets_.push_back({{inputs.empty() ? place : inputs[place], place},
                            &field.cells[next_cell++],
                            in_header ? 0 : format.header_bytes + block * format.block_bytes});
      }
    }
  }

  // Bits that are neighbours on both sides move together.
  void plan_moves(const ArrayReader& reader) {
    std::vector<std::pair<std::int64_t, std::int64_t>> bits;
    const std::int64_t first = reader.address(0, 0, targets_[0].column);
    for (const auto& [column, cell, byte] : targets_) {
      const std::int64_t from = reader.address(0, 0, column) - first;
      const std::vector<int> places = cell_bits(*cell);
      for (int bit = 0; bit < reader.width(); ++bit)
        bits.emplace_back(8 * byte + places[bit], from + bit);
    }
    std::ranges::sort(bits);
    for (const auto& [to, from] : bits) {
      Move* last = moves_.empty() ? nullptr : &moves_.back();
      if (last != nullptr && to % 64 != 0 && last->count < kMostMovedBits &&
          to == last->to + last->count && from == last->from + last->count) {
        ++last->count;
      } else {
        moves_.push_back({to, from, 1});
      }
    }
  }

  const Formula* formula_ = nullptr;
  bool is_copied_ = false;
  std::vector<Source> sources_;
  std::vector<float> constants_;  // by the formula's names
  std::vector<Target> targets_;
  std::vector<Move> moves_;
};

// The inputs, with those of each group together. Empty if they are in order anyway.
std::vector<std::uint32_t> grouped_inputs(const Layer& layer) {
  for (const auto& [name, array] : layer.arrays()) {
    if (layer.scheme().arrays.at(name).role != ArrayRule::Role::groups) continue;
    if (!array->type->is_integer || 8 * array->bytes.size() != layer.in() * array->type->bits)
      fail(Fault::unsupported, "'{}' must hold the group of each of the {} inputs", array->name,
           layer.in());
    const auto group_of = [&, array = array](std::uint32_t input) {
      return integer_element(*array, input);
    };
    std::vector<std::uint32_t> inputs(layer.in());
    std::iota(inputs.begin(), inputs.end(), 0);
    std::ranges::stable_sort(inputs, {}, group_of);
    const std::int64_t size = std::max<std::int64_t>(layer.integer("group"), 1);
    for (std::int64_t place = 0; place < std::ssize(inputs); ++place) {
      if (group_of(inputs[place]) != place / size)
        fail(Fault::unsupported, "'{}' does not give each group the {} inputs that the config says",
             array->name, size);
    }
    if (!std::ranges::is_sorted(inputs)) return inputs;
  }
  return {};
}

}  // namespace

Weights import_layer(const Layer& layer, const FormatPtr& format, Order order,
                     const Weights::Filler& filler) {
  const Geometry geometry(*format, order, layer.out(), layer.in());
  const std::vector<std::uint32_t> inputs = grouped_inputs(layer);
  std::vector<FieldImporter> fields;
  fields.reserve(format->fields.size());
  for (const Field& field : format->fields) fields.emplace_back(layer, *format, field, inputs);

  const std::uint64_t row_bytes = Geometry(*format, Order::row_major, 1, layer.in()).size;
  const auto fill = [&](std::uint64_t expert, Range rows, std::uint8_t* data) {
    std::vector<std::uint64_t> words((row_bytes + kCellSlack) / sizeof(std::uint64_t) + 1);
    const auto produce = [&](std::uint64_t row, std::uint8_t* bytes) {
      std::ranges::fill(words, 0);
      for (const FieldImporter& field : fields)
        field.fill(expert, static_cast<std::int64_t>(row), words);
      std::memcpy(bytes, words.data(), row_bytes);
    };
    pack_rows(produce, geometry, rows, data);
  };
  return Weights::create(format, geometry, layer.experts(), {}, filler, fill)
      .with_input_order(inputs);
}

}  // namespace qj
