// Lays x out as a DotPlan says.
namespace qj::HWY_NAMESPACE {

template <class T>
HWY_INLINE void put(std::uint8_t* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// Calls use(copy), where copy(from, to) moves so many bytes. They are too few to be worth a call of
// memcpy, so two moves of a fixed size cover them from both ends.
template <int kPiece = 4, class Use>
HWY_INLINE void with_copier(int bytes, Use use) {
  if constexpr (kPiece > 64) {
    use([bytes](const void* from, std::uint8_t* to) { std::memcpy(to, from, bytes); });
  } else if (bytes > 2 * kPiece) {
    with_copier<2 * kPiece>(bytes, use);
  } else if (bytes >= kPiece) {
    use([last = bytes - kPiece](const void* from, std::uint8_t* to) {
      std::memcpy(to, from, kPiece);
      std::memcpy(to + last, static_cast<const std::uint8_t*>(from) + last, kPiece);
    });
  }
}

// Copies `count` pieces of each group, which follow each other in `from`.
HWY_INLINE void spread(const void* from, int from_group_step, int bytes, int count,
                       std::int64_t groups, std::uint8_t* to, int step, int group_step) {
  with_copier(bytes, [=](auto copy) {
    const auto* source = static_cast<const std::uint8_t*>(from);
    if (count == 1) {
      for (std::int64_t group = 0; group < groups; ++group)
        copy(source + group * from_group_step, to + group * group_step);
      return;
    }
    for (std::int64_t group = 0; group < groups; ++group) {
      for (int i = 0; i < count; ++i)
        copy(source + group * from_group_step + i * bytes, to + group * group_step + i * step);
    }
  });
}

// Where one row's parts lie in a group of a tile.
struct RowInTile {
  RowInTile(const DotPlan& plan, int row, int rows)
      : stretches(plan.group / plan.stretch),
        stretch_bytes(plan.digits * plan.stretch_bytes),
        tail_bytes(plan.digits * plan.tail_bytes),
        first_stretch(row * stretch_bytes),
        stretch_step(rows * stretch_bytes),
        tail(stretches * stretch_step + row * tail_bytes),
        group_step(stretches * stretch_step + rows * tail_bytes) {}

  int stretches;
  int stretch_bytes;
  int tail_bytes;
  int first_stretch;
  int stretch_step;
  int tail;
  int group_step;
};

// Places are passed by value, since a store of bytes could change anything in memory.
HWY_INLINE void pack_plane(const DotPlan& plan, RowInTile place, const std::int8_t* codes,
                           int plane, int groups, std::uint8_t* to) {
  const int stretch = plan.stretch;
  const int runs = plan.bias != 0 ? stretch / plan.run : 0;
  const int first_seed = plan.seed_offset(plane * runs);
  alignas(64) std::int32_t seeds[kPortion / kQuad];
  if (runs != 0) sum_pairs(codes, groups * plan.group, plan.run, seeds);
  for (int i = 0; i < groups * place.stretches * runs; i += kLanes) {
    const Ints sums = hn::Load(kInts, seeds + i);
    const auto narrow = hn::BitCast(kShorts, sums) * hn::Set(kShorts, -plan.bias);
    hn::Store(
        plan.wide_seeds ? totals_of(sums) * hn::Set(kInts, -plan.bias) : hn::BitCast(kInts, narrow),
        kInts, seeds + i);
  }
  spread(codes, plan.group, stretch, place.stretches, groups, to + plane * stretch,
         place.stretch_step, place.group_step);
  spread(seeds, 4 * runs * place.stretches, 4 * runs, place.stretches, groups, to + first_seed,
         place.stretch_step, place.group_step);
}

HWY_INLINE void pack_tails(const DotPlan& plan, RowInTile place, const std::int8_t* codes,
                           const float* scales, int groups, std::uint8_t* tail) {
  const int pieces = plan.offset_span != 0 ? plan.group / plan.offset_span : 0;
  const bool paired = plan.paired_offsets;
  alignas(64) std::int32_t sums[kPortion / kQuad];
  if (pieces != 0) sum_pairs(codes, groups * plan.group, plan.offset_span, sums);
  for (int i = 0; i < groups * pieces; i += kLanes)
    hn::Store(totals_of(hn::Load(kInts, sums + i)), kInts, sums + i);
  for (int group = 0; group < groups; ++group, tail += place.group_step) {
    put(tail, scales[group]);
    for (int piece = 0; piece < pieces; ++piece) {
      const int sum = sums[group * pieces + piece];
      paired ? put(tail + 4 + 2 * piece, static_cast<std::int16_t>(sum))
             : put(tail + 4 + 4 * piece, static_cast<float>(sum));
    }
  }
}

void pack_integers(const DotPlan& plan, RowInTile place, const float* x, int groups,
                   std::uint8_t* to) {
  const int group = plan.group;
  float scales[kPortion / 32];
  float inverses[kPortion / 32];
  float residues[kPortion];
  alignas(64) std::int8_t codes[3][kPortion];  // whole, and in planes
  find_scales(x, groups, group, scales, inverses);
  for (int digit = 0; digit < plan.digits; ++digit) {
    for (int i = 0; i < groups; ++i) {
      const int start = i * group;
      if (plan.digits == 1) {
        round_group(x + start, group, inverses[i], codes[0] + start, nullptr);
      } else if (digit == 0) {
        round_group(x + start, group, inverses[i], codes[0] + start, residues + start);
      } else {
        round_group(residues + start, group, kDigitSteps, codes[0] + start, nullptr);
        scales[i] /= kDigitSteps;
      }
    }
    if (plan.planes == 2) split_codes(codes[0], groups * group, plan.words, codes[1], codes[2]);
    for (int plane = 0; plane < plan.planes; ++plane) {
      pack_plane(plan, place, codes[plan.planes - 1 + plane], plane, groups,
                 to + place.first_stretch + digit * plan.stretch_bytes);
    }
    pack_tails(plan, place, codes[0], scales, groups, to + place.tail + digit * plan.tail_bytes);
  }
}

void pack_for_factoring(const DotPlan& plan, const float* x, float* scaled, std::uint8_t* tail) {
  // Scaled up by this, x is still too small to overflow with any weight.
  constexpr float kUp = 0x1p28F;
  const auto largest =
      std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kInts, largest_magnitudes(x, plan.group))));
  const float factor = largest > kLargestUnscaledX       ? 1 / kLargestUnscaledX
                       : largest < 1 / kLargestUnscaledX ? kUp
                                                         : 1;
  for_vectors(plan.group, [&](auto at) { at.put(at.from(x) * all(factor), scaled); });
  put(tail, 1 / factor);
  constexpr hn::CappedTag<float, 8> kEight;  // so that every ISA sums in one order
  for (int run = 0; run < plan.offset_terms(); ++run, x += plan.run) {
    auto sum = hn::Zero(kEight);
    for (int i = 0; i < plan.run; i += 8) sum += hn::LoadU(kEight, x + i) * hn::Set(kEight, factor);
    put(tail + 4 + 4 * run, hn::GetLane(hn::SumOfLanes(kEight, sum)));
  }
}

void pack_groups(const DotPlan& plan, std::span<const float> x, int row, int rows,
                 std::uint8_t* tile) {
  const RowInTile place(plan, row, rows);
  if (plan.is_wide()) {
    return for_parts({0, std::ssize(x)}, plan.group, [&](Range span) {
      pack_span(plan, x.subspan(span.first, span.size()), tile + place.first_stretch,
                tile + place.tail);
      tile += place.group_step;
    });
  }
  if (plan.mode == Activations::f32 && !plan.factoring) {
    return spread(x.data(), place.stretch_bytes, place.stretch_bytes, 1, x.size() / plan.group,
                  tile + place.first_stretch, 0, place.group_step);
  }
  const std::size_t at_once = has_integers(plan.mode) ? kPortion / std::max(plan.group, 32) : 1;
  for (std::size_t left = x.size() / plan.group; left != 0;) {
    const int groups = static_cast<int>(std::min(left, at_once));
    std::uint8_t* stretch = tile + place.first_stretch;
    if (has_integers(plan.mode)) {
      pack_integers(plan, place, x.data(), groups, tile);
    } else if (plan.factoring) {
      pack_for_factoring(plan, x.data(), reinterpret_cast<float*>(stretch), tile + place.tail);
    } else {
      narrow(x.data(), FloatType::bf16, reinterpret_cast<std::byte*>(stretch), plan.group);
    }
    left -= groups;
    x = x.subspan(groups * plan.group);
    tile += groups * place.group_step;
  }
}

void copy_groups(const DotPlan& plan, std::size_t groups, const std::uint8_t* alone, int row,
                 int rows, std::uint8_t* tile) {
  const RowInTile place(plan, row, rows);
  const int tail = place.stretches * place.stretch_bytes;
  spread(alone, tail + place.tail_bytes, place.stretch_bytes, place.stretches, groups,
         tile + place.first_stretch, place.stretch_step, place.group_step);
  spread(alone + tail, tail + place.tail_bytes, place.tail_bytes, 1, groups, tile + place.tail, 0,
         place.group_step);
}

}  // namespace qj::HWY_NAMESPACE
