#include "weight.hpp"

#include <algorithm>
#include <future>

#include "formats/arithmetic.hpp"
#include "source_pages.hpp"

namespace quantjit::llama {
namespace {

constexpr std::uint64_t kPanelRows = 16;
constexpr std::uint64_t kPieceBytes = 1 << 19;

AnyWeights view(const Format& format, Order order, const Shape& shape, const std::byte* bytes) {
  return {format, order, shape, {bytes, format.packed_size(order, shape)}};
}

std::span<std::byte> writable(const AnyWeights& weights) {
  return {const_cast<std::byte*>(weights.bytes().data()), weights.bytes().size()};
}

// Runs task(i) for every i below `count`.
template <class Task>
void in_parallel(std::uint64_t count, std::uint64_t threads, const Task& task) {
  // Neighbouring pieces share a huge page, and a thread would wait while another clears it.
  threads = std::clamp<std::uint64_t>(count / 2, 1, threads);
  const auto run_share = [&](std::uint64_t share) {
    for (std::uint64_t i = count * share / threads; i < count * (share + 1) / threads; ++i) task(i);
  };
  std::vector<std::future<void>> others;
  for (std::uint64_t share = 1; share < threads; ++share)
    others.push_back(std::async(run_share, share));
  run_share(0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace

Shape shape_of(const Tensor& tensor) {
  return {.out = static_cast<std::uint64_t>(tensor.counts[1]),
          .in = static_cast<std::uint64_t>(tensor.counts[0]),
          .experts = static_cast<std::uint64_t>(tensor.counts[2] * tensor.counts[3])};
}

Weight::Weight(const Format& format, const Tensor& tensor, std::byte* panels, std::uint64_t threads)
    : plain_(view(format, Order::row_major, shape_of(tensor), tensor.data)),
      packed_(view(format, Order::panel, shape_of(tensor), panels)),
      threads_(threads) {
  serve(packed_);
}

void Weight::serve(const AnyWeights& weights) {
  matrices_.clear();
  for (std::uint64_t index = 0; index < weights.experts(); ++index)
    matrices_.push_back(weights.expert(index));
}

void Weight::store_whole(const std::byte* bytes) {
  const Format format = plain_.format();
  const std::uint64_t out = plain_.out();
  const AnyWeights source =
      view(format, Order::row_major, {out, plain_.in(), plain_.experts()}, bytes);
  const std::uint64_t panel_bytes = format.packed_size(Order::panel, {kPanelRows, plain_.in()});
  const std::uint64_t piece_rows = kPanelRows * (1 + kPieceBytes / panel_bytes);
  const std::uint64_t pieces = qj::ceil_div(out, piece_rows);
  const std::uint64_t row_bytes = format.packed_size(Order::row_major, {1, plain_.in()});
  if (restored_) std::ranges::copy(source.bytes(), writable(plain_).begin());
  const SourcePages pages(source.bytes());
  in_parallel(pieces * source.experts(), threads_, [&](std::uint64_t piece) {
    const AnyWeights matrix = source.expert(piece / pieces);
    const std::uint64_t first = piece % pieces * piece_rows;
    const std::uint64_t rows = std::min(piece_rows, out - first);
    const std::span panels = writable(packed_.expert(piece / pieces));
    matrix.rows(first, rows)
        .prepack(Order::panel, panels.subspan(first / kPanelRows * panel_bytes));
    pages.release(matrix.bytes().subspan(first * row_bytes, rows * row_bytes));
  });
  pages.release(source.bytes());
}

bool Weight::restore() {
  if (restored_) return false;
  const std::scoped_lock lock(restoring_);
  if (restored_) return false;
  packed_.prepack(Order::row_major, writable(plain_));
  return restored_ = true;
}

void Weight::abandon_panels() {
  restore();
  if (matrices_[0].order() == Order::panel) serve(plain_);
}

}  // namespace quantjit::llama
