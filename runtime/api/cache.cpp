#include "runtime/api/cache.hpp"

#include <functional>

#include "formats/quantize/quantizer.hpp"
#include "runtime/api/arrays.hpp"

namespace qj {

CheckedCache::CheckedCache(const char* name, const qj_cache& from)
    : capacity(from.capacity != 0 ? from.capacity : from.positions) {
  constexpr std::uint64_t kWidestHead = 4096;
  const FormatPtr& format = required(from.format, "a cache's format").format;
  if (from.width == 0 || from.width > kWidestHead || from.width % format->in_multiple != 0) {
    fail(Fault::argument, "the {} have width {}; {} needs a positive multiple of {}, up to {}",
         name, from.width, format->name, format->in_multiple, kWidestHead);
  }
  if (from.positions > capacity) {
    fail(Fault::argument, "the {} have {} positions, but a capacity of {}; make that larger", name,
         from.positions, capacity);
  }
  const std::uint64_t row = Geometry(*format, Order::row_major, 1, from.width).size;
  const Axis head = axis_of(checked_count("heads", from.heads), from.head_stride, row);
  const Axis position =
      axis_of(checked_count("positions", capacity), from.position_stride, from.heads * row);
  const Axis sequence =
      from.sequences > 1 ? axis_of(checked_count("sequences", from.sequences), from.sequence_stride,
                                   checked_size(capacity, from.heads * row))
                         : Axis{1, 0};
  if (from.heads == 0) fail(Fault::argument, "the {} have no heads; give at least one", name);
  if (position.stride < row || head.stride < row) {
    fail(Fault::argument,
         "a row of the {} has {} bytes, so a stride of {} is too short; strides count bytes", name,
         row, std::min(position.stride, head.stride));
  }
  view = {.format = &format,
          .width = static_cast<int>(from.width),
          .row_bytes = static_cast<std::int64_t>(row),
          .positions = static_cast<std::int64_t>(from.positions),
          .position_stride = position.stride,
          .head_stride = head.stride,
          .sequence_stride = sequence.stride};
  extent = extent_of({sequence, position, head}, row);
}

}  // namespace qj

using namespace qj;

qj_status qj_cache_store(const qj_cache* cache, uint64_t sequence, uint64_t position,
                         const float* values, uint64_t length) {
  return guarded([&] {
    const qj_cache from = read_struct(cache, "cache");
    CheckedCache checked("stored rows", from);
    if (from.size < checked.extent) {
      fail(Fault::argument, "the cache has {} bytes, but its shape and strides need {}", from.size,
           checked.extent);
    }
    const std::span bytes =
        required_span(static_cast<const std::uint8_t*>(from.data), checked.extent, "the cache");
    const std::span given = required_span(values, length, "values");
    const auto heads = static_cast<std::int64_t>(from.heads);
    const std::uint64_t count = length / (from.heads * from.width);
    if (length != count * from.heads * from.width) {
      fail(Fault::argument, "{} values are no whole number of positions, of {} heads of {}", length,
           heads, from.width);
    }
    if (sequence >= std::max<std::uint64_t>(from.sequences, 1) || position > checked.capacity ||
        count > checked.capacity - position) {
      fail(
          Fault::argument,
          "{} positions from {} on, in sequence {}, do not fit a cache of {} in {} sequences; make "
          "it larger",
          count, position, sequence, checked.capacity, std::max<std::uint64_t>(from.sequences, 1));
    }
    require_apart("values", given, "the cache", bytes);

    const Quantizer quantizer(
        Geometry(**checked.view.format, Order::row_major, count * heads, from.width));
    quantizer.check(given);
    checked.view.data = bytes.data();
    const auto place_of = [&](std::int64_t row) {
      const StoredRows rows =
          checked.view.rows_of(static_cast<std::int64_t>(sequence), row % heads);
      return const_cast<std::uint8_t*>(
          rows.from(static_cast<std::int64_t>(position) + row / heads).first);
    };
    quantizer.store(given, std::cref(place_of));  // a copy would be allocated
  });
}
