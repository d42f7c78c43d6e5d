#include "weights/weight.hpp"

#include <algorithm>
#include <future>

#include "formats/arithmetic.hpp"
#include "formats/range.hpp"
#include "runtime/system/pages.hpp"
#include "weights/source_pages.hpp"

namespace quantjit::llama {
namespace {

constexpr std::uint64_t kPieceBytes = 1 << 19;

std::span<std::byte> writable(const AnyWeights& weights) {
  return {const_cast<std::byte*>(weights.bytes().data()), weights.bytes().size()};
}

// Runs task(node, share) for the shares of every node, on a thread of that node.
template <class Task>
void in_parallel(const Packers& packers, std::uint64_t pieces, const Task& task) {
  const std::uint64_t nodes = std::max<std::uint64_t>(packers.nodes.size(), 1);
  // Neighbouring pieces share a huge page, and a thread would wait while another clears it.
  const std::uint64_t shares =
      std::max<std::uint64_t>(std::min(pieces / 2, packers.threads) / nodes, 1);
  const auto run = [&](std::uint64_t index) {
    std::optional<qj::Confinement> on_its_node;
    if (!packers.nodes.empty()) on_its_node.emplace(packers.nodes[index / shares]);
    task(qj::Share{index / shares, nodes}, qj::Share{index % shares, shares});
  };
  const auto policy =
      packers.threads > 1 ? std::launch::async | std::launch::deferred : std::launch::deferred;
  std::vector<std::future<void>> others;
  for (std::uint64_t index = 1; index < nodes * shares; ++index)
    others.push_back(std::async(policy, run, index));
  run(0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace

Shape shape_of(const Tensor& tensor) {
  return {.out = static_cast<std::uint64_t>(tensor.counts[1]),
          .in = static_cast<std::uint64_t>(tensor.counts[0]),
          .experts = static_cast<std::uint64_t>(tensor.counts[2] * tensor.counts[3])};
}

AnyWeights view_of(const Format& format, Order order, const Shape& shape, const std::byte* bytes) {
  return {format, order, shape, {bytes, format.packed_size(order, shape)}};
}

Weight::Weight(const Format& format, const Tensor& tensor, std::byte* panels, Packers packers)
    : plain_(view_of(format, Order::row_major, shape_of(tensor), tensor.data)),
      packed_(view_of(format, Order::panel, shape_of(tensor), panels)),
      packers_(packers) {
  if (packers.nodes.size() < 2) return;
  const std::span bytes = writable(packed_);
  qj::advise_pages(bytes, bytes.size() / packed_.experts() / packers.nodes.size());
}

const AnyWeights& Weight::served() const {
  if (const AnyWeights* weights = served_) return *weights;
  throw std::runtime_error("memory ran out while a weight was changed; load the model again");
}

void Weight::store_whole(const std::byte* bytes) {
  const Format format = plain_.format();
  const std::uint64_t out = plain_.out();
  const AnyWeights source =
      view_of(format, Order::row_major, {out, plain_.in(), plain_.experts()}, bytes);
  const std::uint64_t panel_bytes = format.packed_size(Order::panel, {kPanelRows, plain_.in()});
  const std::int64_t piece_panels = 1 + kPieceBytes / panel_bytes;
  const std::int64_t panels = qj::ceil_div(out, kPanelRows);
  const std::uint64_t row_bytes = format.packed_size(Order::row_major, {1, plain_.in()});
  if (restored_) std::ranges::copy(source.bytes(), writable(plain_).begin());
  const SourcePages pages(source.bytes());
  const auto pack = [&](std::uint64_t expert, qj::Range piece) {
    const AnyWeights matrix = source.expert(expert);
    const std::uint64_t first = piece.first * kPanelRows;
    const std::uint64_t rows = std::min(piece.size() * kPanelRows, out - first);
    matrix.rows(first, rows)
        .prepack(Order::panel, writable(packed_.expert(expert)).subspan(piece.first * panel_bytes));
    pages.release(matrix.bytes().subspan(first * row_bytes, rows * row_bytes));
  };
  const std::uint64_t all_pieces = qj::ceil_div(panels, piece_panels) * source.experts();
  in_parallel(packers_, all_pieces, [&](qj::Share node, qj::Share share) {
    const qj::Range part = node.of(panels);
    const std::int64_t pieces = qj::ceil_div(part.size(), piece_panels);
    const qj::Range own = share.of(pieces * static_cast<std::int64_t>(source.experts()));
    for (std::int64_t piece = own.first; piece < own.last; ++piece) {
      const std::int64_t first = part.first + piece % pieces * piece_panels;
      pack(piece / pieces, part.within({first, first + piece_panels}));
    }
  });
  pages.release(source.bytes());
  if (served_ == nullptr) serve(&packed_);
}

void Weight::restore() {
  if (restored_) return;
  const std::scoped_lock lock(restoring_);
  if (restored_) return;
  if (!qj::claim_pages(plain_.bytes())) throw std::bad_alloc();
  served().prepack(Order::row_major, writable(plain_));
  restored_ = true;
}

void Weight::abandon_panels() {
  try {
    restore();
  } catch (...) {
    serve(nullptr);
    throw;
  }
  serve(&plain_);
}

void Weight::forget_panels() {
  restored_ = qj::claim_pages(plain_.bytes());
  serve(restored_ ? &plain_ : nullptr);
}

}  // namespace quantjit::llama
