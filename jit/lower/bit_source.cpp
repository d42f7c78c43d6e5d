#include "jit/lower/bit_source.hpp"

#include <algorithm>
#include <bit>

#include "formats/arithmetic.hpp"

namespace qj {
namespace {

constexpr int kWindowBytes = 16;

Op column_load(int bytes) { return bytes == 4 ? Op::load : bytes == 2 ? Op::load16 : Op::load8; }

// Windows line up with the field that has the most bits, so that its quads lie in single words.
int main_field_byte(const Format& format) {
  const Field& main = *std::ranges::max_element(
      format.fields, {}, [](const Field& field) { return field.cells.size() * field.width; });
  return main.cells[0][0].first / 8;
}

// Wires that one shift serves.
struct ShiftGroup {
  LaneBit from;
  int distance;
  std::uint32_t mask;
};

// Wires from one word to the same bit of different bytes.
struct TestGroup {
  Value word;
  int bit_in_byte;
  std::array<int, 4> source_bytes = {-1, -1, -1, -1};
  std::uint32_t tested = 0;
  std::uint32_t flags = 0;
};

// Wires from one word, with a shift for each byte.
struct ByteShiftGroup {
  Value word;
  std::array<int, 4> distances = {};
  std::uint32_t mask = 0;
};

template <class Group, class Matches>
Group& find_or_add(std::vector<Group>& groups, const Group& fresh, Matches matches) {
  const auto found = std::ranges::find_if(groups, matches);
  return found != groups.end() ? *found : groups.emplace_back(fresh);
}

bool reaches_every_byte(std::uint32_t mask) {
  return (mask & 0xFF) != 0 && (mask & 0xFF00) != 0 && (mask & 0xFF0000) != 0 && mask >> 24 != 0;
}

Value add_shifted(Builder& builder, Value sum, const ShiftGroup& group) {
  const std::uint32_t present = low_mask(group.from.width);
  const bool left = group.distance >= 0;
  const int count = std::abs(group.distance);
  const Value moved =
      builder.shift(left ? Op::shift_left32 : Op::shift_right32, group.from.word, count);
  if (group.mask == (left ? present << count : present >> count)) {
    return builder.accumulate(Op::bit_or, sum, moved);
  }
  return builder.or_masked(sum, moved, group.mask);
}

std::vector<ByteShiftGroup> group_by_bytes(std::span<const Wire> wires) {
  std::vector<ByteShiftGroup> groups;
  for (const Wire& wire : wires) {
    const int byte = wire.to / 8;
    const int distance = wire.to - wire.from.bit;
    ByteShiftGroup& group = find_or_add(groups, {wire.from.word}, [&](const ByteShiftGroup& other) {
      const bool is_free = (other.mask >> 8 * byte & 0xFF) == 0;
      return other.word == wire.from.word && (is_free || other.distances[byte] == distance);
    });
    group.distances[byte] = distance;
    group.mask |= 1U << wire.to;
  }
  return groups;
}

Value shift_bytes(Builder& builder, std::span<const ByteShiftGroup> groups) {
  Value sum = kNoValue;
  for (const auto& [word, distances, mask] : groups) {
    std::array<std::uint8_t, 8> starts{};
    for (int byte = 0; byte < 8; ++byte) starts[byte] = (8 * byte - distances[byte % 4]) & 63;
    const Value control = builder.pattern(std::as_bytes(std::span(starts)));
    const Value moved = builder(Op::shift_into_bytes, control, word);
    sum = mask == ~0U ? moved : builder.or_masked(sum, moved, mask);
  }
  return sum;
}

}  // namespace

BitSource::BitSource(Builder& builder, const Format& format, Order order, bool header,
                     int first_row)
    : builder_(builder),
      base_(header ? Pointer::header : Pointer::weights),
      first_row_(first_row),
      known_(header ? format.header_bytes : format.unit_bytes) {
  if (order == Order::panel) {
    panel_ = header ? &format.panel_header : &format.panel_unit;
    return;
  }
  const bool by_block = order == Order::input_major;
  run_bytes_ = header ? format.header_bytes : by_block ? format.block_bytes : format.unit_bytes;
  window_phase_ = header ? 0 : main_field_byte(format) % kWindowBytes;
  row_step_ = by_block ? Address{base_, run_bytes_, 0} : Address{base_, 0, 1};
}

LaneBit BitSource::operator[](int bit) {
  const auto [index, within] =
      panel_ != nullptr ? panel_->place(bit) : PanelLayout::Place{bit / 8, bit % 8};
  LaneBit& known = known_[index];
  if (known.word == kNoValue && panel_ != nullptr) {
    const auto [offset, bytes] = panel_->columns()[index];
    known = {builder_.load(column_load(bytes), {base_, kPanelRows * offset + first_row_ * bytes}),
             0, 8 * bytes};
  } else if (known.word == kNoValue) {
    known = locate_byte(index);
  }
  return {known.word, known.bit + within, known.width};
}

LaneBit BitSource::locate_byte(int byte) {
  const Address run = Address{base_, 0, byte / run_bytes_}.plus(row_step_, first_row_);
  byte %= run_bytes_;
  const auto at = [&](int offset) { return run.plus({base_, offset}, 1); };
  if (run_bytes_ >= kWindowBytes) {
    const int aligned = byte - (byte - window_phase_ + kWindowBytes) % kWindowBytes;
    const int start = std::clamp(aligned, 0, run_bytes_ - kWindowBytes);
    return {transposed_word(at(start), (byte - start) / 4), (byte - start) % 4 * 8};
  }
  const auto size = static_cast<int>(std::bit_floor(std::min<unsigned>(run_bytes_, 4)));
  const int aligned = byte - (byte - window_phase_ + kWindowBytes) % size;
  const int start = std::clamp(aligned, 0, run_bytes_ - size);
  const bool rows_are_lanes = row_step_ == Address{base_, size, 0};
  const Value word =
      rows_are_lanes
          ? builder_.load(column_load(size), run)
          : builder_.emit(
                {.op = Op::load_lanes, .immediate = size, .address = at(start), .step = row_step_});
  return {word, 8 * (byte - start), 8 * size};
}

// Loads 16 bytes of each row, and turns them so that lane r holds word `word` of row r.
Value BitSource::transposed_word(const Address& window, int word) {
  const auto rows = [&](int first, int offset = 0) {
    return builder_.emit({.op = Op::load_rows,
                          .address = window.plus(row_step_, first).plus({.offset = offset}, 1),
                          .step = Address().plus(row_step_, 4)});
  };
  // Such rows tend to lie a multiple of 4 KiB apart, and to push each other out of L1. So all of a
  // line is read at once.
  if (run_bytes_ % kLineBytes == 0 && window.offset % kLineBytes == 0 && row_step_.strides != 0) {
    for (int first = 0; first < 4; ++first) {
      for (int offset = 0; offset < kLineBytes; offset += kWindowBytes) rows(first, offset);
    }
  }
  const auto pair = [&](int first) {
    const Value even = rows(first);
    return builder_(word < 2 ? Op::interleave_low32 : Op::interleave_high32, even, rows(first + 1));
  };
  const Value low = pair(0);
  return builder_(word % 2 == 0 ? Op::interleave_low64 : Op::interleave_high64, low, pair(2));
}

Value route_bits(Builder& builder, std::span<const Wire> wires) {
  std::vector<ShiftGroup> shifts;
  const auto shift_group = [&](const Wire& wire) -> ShiftGroup& {
    const int distance = wire.to - wire.from.bit;
    return find_or_add(shifts, {wire.from, distance, 0}, [&](const ShiftGroup& group) {
      return group.from.word == wire.from.word && group.distance == distance;
    });
  };
  for (const Wire& wire : wires) shift_group(wire).mask |= 1U << wire.to;
  if (builder.target().has(kAvx512Vbmi)) {
    const std::vector<ByteShiftGroup> by_bytes = group_by_bytes(wires);
    if (by_bytes.size() < shifts.size()) return shift_bytes(builder, by_bytes);
  }

  // Bits that must fan out to different bytes may be cheaper to test than to shift.
  std::vector<TestGroup> tests;
  for (const Wire& wire : wires) {
    if (reaches_every_byte(shift_group(wire).mask)) continue;
    TestGroup& test =
        find_or_add(tests, {wire.from.word, wire.to % 8}, [&](const TestGroup& group) {
          return group.word == wire.from.word && group.bit_in_byte == wire.to % 8;
        });
    test.source_bytes[wire.to / 8] = wire.from.bit / 8;
    test.tested |= 1U << (wire.to / 8 * 8 + wire.from.bit % 8);
    test.flags |= 1U << wire.to;
  }
  const auto partial = [](const ShiftGroup& group) { return !reaches_every_byte(group.mask); };
  if (5 * std::ssize(tests) < 3 * std::ranges::count_if(shifts, partial)) {
    std::erase_if(shifts, partial);
  } else {
    tests.clear();
  }

  Value sum = kNoValue;
  for (const ShiftGroup& group : shifts) sum = add_shifted(builder, sum, group);
  for (const TestGroup& test : tests) {
    sum = builder.flag_where_set(sum, builder.move_bytes(test.word, test.source_bytes), test.tested,
                                 test.flags);
  }
  return sum;
}

}  // namespace qj
