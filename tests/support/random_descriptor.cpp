#include "support/random_descriptor.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <vector>

#include "formats/reference/sample.hpp"

namespace test {
namespace {

class Author {
 public:
  Author(unsigned seed, bool small) : random_(seed), small_(small) {}

  std::string write() {
    weights_ =
        one_of({1, 2, 3, 4, 6, 8, 12, 16, 20, 32, 32, 32, 33, 48, 64, 64, 96, 128, 256, 256, 512});
    if (small_) weights_ = one_of({8, 12, 16, 16, 32, 32, 32, 64, 64});
    std::string transform;
    if (const int size = one_of({4, 32, 64, 128});
        chance(5) && (size % weights_ == 0 || weights_ % size == 0)) {
      transform = fmt::format("transform = [{{ diagonal = {} }}, {{ hadamard = {} }}]\n",
                              list(size,
                                   [&] {
                                     return one_of({"1", "-1", "0.5"});
                                   }),
                              size);
      groups_ = size > weights_;
    }
    const std::string value = this->value();
    for (const bool header : {false, true}) reserve(header, -bits_[header] & 7);
    return fmt::format(
        "version = 1\nname = \"random\"\nblock_weights = {}\nblock_bytes = {}\nrow_header_bytes = "
        "{}\n"
        "value = \"{}\"\n{}{}[field]\n{}",
        weights_, bits_[0] / 8, bits_[1] / 8, value, transform,
        reserved_.empty() ? "" : fmt::format("reserved = [{}]\n", fmt::join(reserved_, ", ")),
        fields_);
  }

 private:
  int below(int count) { return static_cast<int>(random_.next() % count); }
  bool chance(int one_in) { return below(one_in) == 0; }
  template <class T>
  T one_of(std::initializer_list<T> options) {
    return options.begin()[below(static_cast<int>(options.size()))];
  }
  int divisor_of(int number, int most = 4096) {
    for (;;) {
      if (const int divisor = 1 + below(std::min(number, most)); number % divisor == 0)
        return divisor;
    }
  }
  template <class Item>
  std::string list(int count, Item item) {
    std::string text = "[";
    for (int i = 0; i < count; ++i) text += fmt::format("{},", item());
    return text + "]";
  }

  std::string value() {
    std::string value = code();
    if (chance(6)) value = combine(value, one_of({"*", "*", "+"}), code());
    if (small_ && chance(4)) value = selected(value);
    for (int levels = below(3); levels > 0; --levels) {
      value = combine(sub_scale(), one_of({"*", "*", "*", "*", "-"}), value);
    }
    if (!chance(8)) value = combine(value, "*", scale());
    if (chance(3)) {
      const std::string offset = scale();
      value = combine(value, one_of({"+", "-"}),
                      chance(2) ? offset : combine(offset, "*", sub_scale()));
    }
    return chance(10) ? "-" + value : value;
  }

  // The levels of `value`, shifted or bent by a field of a few bits.
  std::string selected(const std::string& value) {
    const std::string selector = field(shared_entries(16), one_of({1, 1, 2, 3}), 1, "");
    const std::string change = chance(3) ? fmt::format("0.02 * {0} * {0}", value)
                                         : one_of<std::string>({"0.25", "0.5", "4"});
    return combine(value, "+", combine(selector, "*", change));
  }

  int shared_entries(int most) {
    return divisor_of(weights_, small_ ? std::min(most, weights_ / 4) : most);
  }
  int columns_among(int entries, int most) {
    return small_ && !chance(8) ? 1 : divisor_of(entries, most);
  }
  // Of `width` bits, as many as keep a search through all the codes of a weight quick.
  int affordable(int entries, int width) {
    if (!small_ || entries != weights_) return width;
    const int granted = 1 + (width - 1) % std::max(code_bits_left_, 1);
    code_bits_left_ -= granted;
    return granted;
  }

  static std::string combine(const std::string& left, const char* symbol,
                             const std::string& right) {
    return fmt::format("({} {} {})", left, symbol, right);
  }

  std::string affine(const std::string& field, int width) {
    if (chance(2)) return field;
    const char* multiplier = one_of({"", "", "", "2 * ", "3 * ", "-"});
    return fmt::format("({}{} - {}{})", multiplier, field, below(1 << std::min(width, 8)),
                       chance(6) ? ".5" : "");
  }

  std::string code() {
    if (!small_ && chance(8)) return computed_field(weights_);
    switch (below(10)) {
      case 0: return small_ ? integer_field(weights_) : float_field(weights_, "");
      case 1: return affine(field(weights_, 8, divisor_of(weights_, 5), "type = \"base3\", "), 1);
      case 2: {
        const int width = 1 + below(small_ ? 2 : 7);
        return affine(
            field(weights_, width, columns_among(weights_, width + 1), "type = \"parity\", "), 1);
      }
      case 3:
      case 4:
      case 5: return table_field(weights_);
      default: return integer_field(chance(10) ? shared_entries(4096) : weights_);
    }
  }

  std::string sub_scale() {
    const int entries = shared_entries(16);
    if (!small_ && chance(16)) return computed_field(entries);
    return chance(5) ? table_field(entries) : integer_field(entries);
  }

  std::string scale() {
    if (chance(6)) return float_field(1, "scope = \"row\", ");
    if (groups_ && chance(2)) return float_field(1, "scope = \"group\", ");
    return float_field(chance(3) ? shared_entries(8) : 1, "");
  }

  std::string integer_field(int entries) {
    const int width = affordable(entries, chance(12) ? 9 + below(4) : 1 + below(8));
    return affine(field(entries, width, 1, chance(3) ? "type = \"int\", " : ""), width);
  }

  std::string float_field(int entries, const std::string& scope) {
    const auto [type, width] =
        one_of<std::pair<const char*, int>>({{"\"f16\"", 16},
                                             {"\"f16\"", 16},
                                             {"\"bf16\"", 16},
                                             {"\"f32\"", 32},
                                             {"\"e4m3\"", 8},
                                             {"\"e5m2\"", 8},
                                             {"\"ue4m3\"", 8},
                                             {"\"power-of-two\", bias = 127", 8},
                                             {"\"power-of-two\", bias = 9", 4}});
    return field(entries, width, 1, fmt::format("{}type = {}, ", scope, type));
  }

  std::string table_field(int entries) {
    const int width = affordable(entries, chance(4) ? 5 + below(6) : 1 + below(4));
    const int columns = chance(2) ? 1 : columns_among(entries, 12);
    const int range = one_of({3, 12, 100, 256, 3000});
    const double step = one_of({1.0, 1.0, 0.25, 0.0137});
    const auto number = [&] {
      const int level = below(range) - range / 2;
      return level * step;
    };
    const std::string table = list(1 << width, [&] { return list(columns, number); });
    return field(entries, width, columns, fmt::format("table = {}, ", table));
  }

  std::string computed_field(int entries) {
    const int columns = divisor_of(entries, 8);
    const auto step = [&](const char* name, auto operand) {
      return fmt::format("{{ {} = {} }},", name,
                         chance(2) ? list(columns, operand) : fmt::to_string(operand()));
    };
    const auto word = [&] { return random_.next() >> 32; };
    const auto count = [&] { return below(9); };
    std::string steps;
    if (chance(2)) steps += step("xor_shifted", [&] { return 1 + below(2); });
    const bool sums = chance(2);
    if (sums || chance(2)) {
      if (chance(2)) steps += step("add", word);
      steps += fmt::format("{{ multiply = {} }},", list(columns, [&] { return word() | 1 << 30; }));
    }
    steps +=
        fmt::format("{{ shift_right = {} }},", list(columns, [&] { return sums ? 0 : count(); }));
    const int bits = 1 + below(8);
    steps += sums ? step("sum_bytes", [&] { return (word() | 1) & 0x3F3F3F3F; })
                  : fmt::format("{{ and = {} }},", (1 << bits) - 1);
    const bool folds = chance(3);
    if (folds) steps += step("distance", [&] { return 1 + below(140); });
    const std::string table =
        sums || folds || chance(2)
            ? ""
            : fmt::format("table = {}, ", list(1 << bits, [&] { return below(200) - 100; }));
    const int width = sums ? 1 + below(32) : std::min(8 + bits + below(chance(2) ? 17 : 1), 32);
    return affine(field(entries, width, columns, fmt::format("{}compute = [{}], ", table, steps)),
                  7);
  }

  std::string field(int entries, int width, int columns, const std::string& keys) {
    const bool header = keys.find("\"row\"") != std::string::npos;
    // The entries may come in two pieces, each with planes and strides of its own.
    const int cells = entries / columns;
    const int first_piece = chance(4) ? 1 + below(cells) : cells;
    std::string slices;
    for (const auto& [first, count] :
         {std::pair(0, first_piece), std::pair(first_piece, cells - first_piece)}) {
      const int inner = columns == 1 || chance(2) ? 1 : divisor_of(std::max(count, 1));
      for (int left = width; left > 0 && count > 0;) {
        const int plane = chance(2) ? left : 1 + below(left);
        slices += slice(header, first * columns, count, plane, inner, columns);
        left -= plane;
      }
    }
    std::string name = fmt::format("f{}", field_count_++);
    fields_ += fmt::format("{} = {{ {}bits = [{}] }}\n", name, keys, slices);
    return name;
  }

  // Three axes in a random storage order, with the column axis after the first `inner` cells.
  std::string slice(bool header, int first_entry, int cells, int width, int inner, int columns) {
    if (chance(8) && weights_ > 2) reserve(header, 1 + below(9));
    const int middle = divisor_of(cells / inner);
    const std::array counts = {inner, middle, cells / inner / middle};
    std::array<int, 3> steps{};
    int start = bits_[header];
    int step = width;
    const int turn = below(3);
    const int direction = 1 + below(2);
    for (int i = 0; i < 3; ++i) {
      const int axis = (turn + i * direction) % 3;
      const bool backwards = chance(8);
      steps[axis] = backwards ? -step : step;
      start += backwards ? step * (counts[axis] - 1) : 0;
      step *= counts[axis];
    }
    bits_[header] += cells * width;
    return fmt::format(
        R"({{ first_entry = {}, byte = {}, bit = {}, width = {}, repeat = [[{}, {}], [{}, "column"], [{}, {}], [{}, {}]] }},)",
        first_entry, start / 8, start % 8, width, counts[0], steps[0], columns, counts[1], steps[1],
        counts[2], steps[2]);
  }

  void reserve(bool header, int width) {
    if (width == 0) return;
    reserved_.push_back(fmt::format(R"({{ scope = "{}", byte = 0, bit = {}, width = {} }})",
                                    header ? "row" : "block", bits_[header], width));
    bits_[header] += width;
  }

  qj::Random random_;
  bool small_;
  int code_bits_left_ = 6;
  int weights_ = 0;
  bool groups_ = false;
  std::array<int, 2> bits_{};  // used so far, in the block and in the header
  int field_count_ = 0;
  std::string fields_;
  std::vector<std::string> reserved_;
};

}  // namespace

std::string random_descriptor(unsigned seed) { return Author(seed, false).write(); }
std::string small_random_descriptor(unsigned seed) { return Author(seed, true).write(); }

}  // namespace test
