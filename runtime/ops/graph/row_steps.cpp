#include "runtime/ops/graph/row_steps.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <ranges>

#include "formats/error.hpp"

namespace qj {
namespace {

// In the time of a value that is only added.
constexpr std::int64_t kWorkOfRow = 64;
constexpr std::int64_t kWorkOfFunction = 8;
constexpr std::int64_t kWorkOfScalarCode = 32;
// A lone row of so many independent values is cut, so that threads can share it.
constexpr std::int64_t kLongRow = 32 << 10;
constexpr std::int64_t kPiecesOfLongRow = 128;

// A step's arrays, the result first.
template <std::size_t kCount>
struct Rows {
  std::array<View, kCount> views;
  std::int64_t work_per_value = 1;
  bool by_value = false;  // no value of the result depends on its place in a row
  bool in_place = true;   // an operand may be the result itself
  // The array of which a number picks the row, and how far that may reach.
  int table = -1;
  std::int64_t table_bytes = 0;
};

// Calls kernel(the start of each array's row, the length of the result's) for every row.
template <std::size_t kCount, class Kernel>
class RowStep final : public Step {
 public:
  RowStep(const Rows<kCount>& rows, Kernel kernel)
      : views_(rows.views), kernel_(std::move(kernel)) {
    if (rows.by_value) cut_long_row();
    make_last_axis_outermost();
    slices = views_[0].counts[3];
    const auto all = [&](auto holds) { return std::ranges::all_of(views_, holds); };
    is_one_row_ = rows.by_value && all([&](const View& view) {
                    return view.counts == views_[0].counts && view.is_dense(4);
                  });
    const View& longest = *std::ranges::max_element(views_, {}, &View::size);
    work = longest.size() * rows.work_per_value +
           (is_one_row_ ? 0 : longest.size() / longest.counts[0] * kWorkOfRow);
    operands.reserve(kCount);
    for (int i = 0; i < kCount; ++i) {
      operands.push_back({views_[i].start,
                          views_[i].extent(3) + (i == rows.table ? rows.table_bytes : 0), i == 0,
                          views_[i].strides[3]});
    }
  }

  void run_slices(const Addresses& addresses, Range own) const override {
    const Counts& counts = views_[0].counts;
    const auto run_row = [&](std::int64_t i1, std::int64_t i2, std::int64_t i3,
                             std::int64_t count) {
      std::array<std::byte*, kCount> starts;
      for (int i = 0; i < kCount; ++i)
        starts[i] = addresses.at<std::byte>(i, views_[i].offset(i1, i2, i3));
      kernel_(starts, count);
    };
    if (is_one_row_)
      return run_row(0, 0, own.first, counts[0] * counts[1] * counts[2] * own.size());
    for (std::int64_t i3 = own.first; i3 < own.last; ++i3) {
      for (std::int64_t i2 = 0; i2 < counts[2]; ++i2) {
        for (std::int64_t i1 = 0; i1 < counts[1]; ++i1) run_row(i1, i2, i3, counts[0]);
      }
    }
  }

 private:
  void cut_long_row() {
    const std::int64_t length = views_[0].counts[0];
    if (length < kLongRow || views_[0].size() != length) return;
    const std::int64_t pieces = std::gcd(length, kPiecesOfLongRow);
    for (View& view : views_) {
      view.counts = {view.counts[0] > 1 ? length / pieces : 1, pieces, 1, 1};
      view.strides[1] = pieces > 1 ? view.strides[0] * view.counts[0] : 0;
    }
  }

  // That is mostly the tokens. Those of several sequences become one axis if they can.
  void make_last_axis_outermost() {
    const auto continues = [](const View& view) {
      return view.strides[3] == view.strides[2] * view.counts[2];
    };
    if (std::ranges::all_of(views_, continues)) {
      for (View& view : views_) {
        view.counts[2] *= std::exchange(view.counts[3], 1);
        view.strides[3] = 0;
      }
    }
    const int axis = views_[0].counts[3] > 1 ? 3 : views_[0].counts[2] > 1 ? 2 : 1;
    for (View& view : views_) {
      std::swap(view.counts[axis], view.counts[3]);
      std::swap(view.strides[axis], view.strides[3]);
    }
  }

  std::array<View, kCount> views_;
  Kernel kernel_;
  bool is_one_row_ = false;
};

template <std::size_t kCount, class Kernel>
void add_as_they_lie(Graph& graph, const Rows<kCount>& rows, Kernel kernel) {
  graph.add(std::make_unique<RowStep<kCount, Kernel>>(rows, std::move(kernel)));
}

// Kernels take dense rows, and do not expect a result to overlap an operand in part.
template <std::size_t kCount, class Kernel>
void add_rows(Graph& graph, Rows<kCount> rows, Kernel kernel) {
  const View y = rows.views[0];
  bool needs_detour = !y.is_dense(1);
  for (int i = 1; i < kCount; ++i) {
    View& view = rows.views[i];
    if (i != rows.table) view = dense_along(graph, 1, view);
    View reach = view;
    if (i == rows.table)
      reach = View::dense(view.start, Element::byte, {view.extent() + rows.table_bytes, 1, 1, 1});
    needs_detour |= reach.overlaps(y) && !(rows.in_place && view == y);
  }
  if (needs_detour) rows.views[0] = graph.temporary(y.type, y.counts);
  add_as_they_lie(graph, rows, std::move(kernel));
  if (needs_detour) add_copy(graph, y, rows.views[0]);
}

float* floats(std::byte* row) { return reinterpret_cast<float*>(row); }

// Copies a row, with any strides.
class RowCopy {
 public:
  RowCopy(const RowKernels& kernels, const View& y, const View& x)
      : kernels_(kernels),
        to_(y.type),
        from_(x.type),
        y_step_(y.strides[0]),
        x_step_(x.strides[0]),
        is_dense_(y.is_dense(1) && x.is_dense(1) && x.counts[0] == y.counts[0]) {
    const bool widens = to_ == Element::f32 && from_ <= Element::i32;
    const bool narrows = from_ == Element::f32 && to_ <= Element::bf16;
    if (to_ != from_ && !widens && !narrows)
      fail(Fault::argument, "a copy cannot convert between these two types; go through F32");
  }

  std::int64_t work_per_value() const { return is_dense_ ? 1 : kWorkOfFunction; }

  void operator()(std::byte* y, const std::byte* x, std::int64_t count) const {
    if (is_dense_) return convert(y, x, count);
    if (to_ == from_ && bytes_of(to_) == 4) {
      for (std::int64_t i = 0; i < count; ++i) std::memcpy(y + i * y_step_, x + i * x_step_, 4);
      return;
    }
    for (std::int64_t i = 0; i < count; ++i) convert(y + i * y_step_, x + i * x_step_, 1);
  }

 private:
  void convert(std::byte* y, const std::byte* x, std::int64_t count) const {
    if (to_ == from_) {
      std::memmove(y, x, count * bytes_of(to_));
    } else if (from_ == Element::i32) {
      std::copy_n(reinterpret_cast<const std::int32_t*>(x), count, floats(y));
    } else if (to_ == Element::f32) {
      kernels_.widen(static_cast<FloatType>(from_), x, floats(y), count);
    } else {
      kernels_.narrow(reinterpret_cast<const float*>(x), static_cast<FloatType>(to_), y, count);
    }
  }

  const RowKernels& kernels_;
  Element to_;
  Element from_;
  std::int64_t y_step_;
  std::int64_t x_step_;
  bool is_dense_;
};

// Reads a row number, and checks it.
struct RowNumber {
  Element type;
  std::int64_t rows;

  std::int64_t read(const std::byte* at) const {
    return type == Element::i64 ? *reinterpret_cast<const std::int64_t*>(at)
                                : *reinterpret_cast<const std::int32_t*>(at);
  }
  bool is_none(const std::byte* at) const { return read(at) == -1; }
  std::int64_t operator()(const std::byte* at) const {
    const std::int64_t row = read(at);
    if (row < 0 || row >= rows)
      fail(Fault::argument, "a step asks for row {}; choose from 0 to {}", row, rows - 1);
    return row;
  }
};

// The table's first rows, one for each of `picked`.
View first_rows(View table, const View& picked) {
  table.counts = {table.counts[0], picked.counts[1], picked.counts[2], picked.counts[3]};
  table.strides[1] = 0;
  return table;
}

// Larger values have larger keys. A NaN has one too, which sorting needs.
std::int32_t key_of(float value) {
  const auto bits = std::bit_cast<std::int32_t>(value);
  return bits < 0 ? INT32_MIN - bits : bits;
}

}  // namespace

void add_copy(Graph& graph, const View& y, const View& x) {
  if (x == y) return;
  if (x.overlaps(y)) {
    const View between = graph.temporary(x.type, x.counts);
    add_copy(graph, between, x);
    return add_copy(graph, y, between);
  }
  const RowCopy copy(graph.kernels, y, x);
  add_as_they_lie(graph, Rows<2>{{y, x}, copy.work_per_value(), true},
                  [copy](auto rows, std::int64_t count) { copy(rows[0], rows[1], count); });
}

View dense_along(Graph& graph, int axes, const View& x) {
  if (x.is_dense(axes)) return x;
  const View copy = graph.temporary(x.type, x.counts);
  add_copy(graph, copy, x);
  return copy;
}

void add_arithmetic(Graph& graph, Arithmetic how, const View& y, View x, View z) {
  if (x.counts[0] < z.counts[0] && (how == Arithmetic::add || how == Arithmetic::multiply))
    std::swap(x, z);
  x.counts[0] = y.counts[0];
  const int z_step = z.counts[0] == y.counts[0] ? 1 : 0;
  add_rows(graph, Rows<3>{{y, x, z}, 1, true},
           [how, z_step, combine = graph.kernels.combine](auto rows, std::int64_t count) {
             combine(how, floats(rows[1]), floats(rows[2]), z_step, floats(rows[0]), count);
           });
}

void add_function(Graph& graph, const Function& function, const View& y, const View& x) {
  const std::int64_t work = function.kind <= Function::clamp ? 1
                            : function.kind < Function::sin  ? kWorkOfFunction
                                                             : kWorkOfFunction * kWorkOfScalarCode;
  add_rows(graph, Rows<2>{{y, x}, work, true},
           [function, apply = graph.kernels.apply](auto rows, std::int64_t count) {
             apply(function, floats(rows[1]), floats(rows[0]), count);
           });
}

void add_normalization(Graph& graph, Normalization how, float a, const View& y, const View& x) {
  add_rows(graph, Rows<2>{{y, x}, how == Normalization::softmax ? kWorkOfFunction : 2},
           [how, a, normalize = graph.kernels.normalize](auto rows, std::int64_t count) {
             normalize(how, a, floats(rows[1]), floats(rows[0]), count);
           });
}

void add_sum(Graph& graph, const View& y, const View& x) {
  add_rows(graph, Rows<2>{{y, x}}, [count = x.counts[0], sum = graph.kernels.sum](auto rows, auto) {
    *floats(rows[0]) = sum(floats(rows[1]), count);
  });
}

void add_top_k(Graph& graph, const View& y, const View& x) {
  const std::ranges::iota_view places(0, static_cast<std::int32_t>(x.counts[0]));
  add_rows(graph, Rows<2>{{y, x}, kWorkOfScalarCode}, [places](auto rows, std::int64_t count) {
    const float* values = floats(rows[1]);
    auto* chosen = reinterpret_cast<std::int32_t*>(rows[0]);
    // Of equal values, the first wins.
    std::partial_sort_copy(places.begin(), places.end(), chosen, chosen + count, [&](int a, int b) {
      return std::pair(key_of(values[b]), a) < std::pair(key_of(values[a]), b);
    });
  });
}

void add_rotation(Graph& graph, bool by_halves, const View& y, const View& x, const View& cosines,
                  const View& sines) {
  const std::int64_t pairs = cosines.counts[0];
  add_rows(graph, Rows<4>{{y, x, cosines, sines}, 2},
           [by_halves, pairs, rotate = graph.kernels.rotate](auto rows, std::int64_t count) {
             rotate(by_halves, floats(rows[1]), floats(rows[2]), floats(rows[3]), floats(rows[0]),
                    pairs);
             if (count > 2 * pairs)
               std::memmove(rows[0] + 8 * pairs, rows[1] + 8 * pairs, 4 * (count - 2 * pairs));
           });
}

void add_gather(Graph& graph, const View& y, const View& table, const View& numbers) {
  const std::int64_t step = table.strides[1];
  const RowNumber number = {numbers.type, table.counts[1]};
  const RowCopy copy(graph.kernels, View::dense(0, y.type, y.counts), table);
  const std::int64_t bytes = bytes_of(y.type);
  add_rows(graph,
           Rows<3>{.views = {y, first_rows(table, y), numbers},
                   .in_place = false,
                   .table = 1,
                   .table_bytes = (table.counts[1] - 1) * step},
           [=](auto rows, std::int64_t count) {
             if (number.is_none(rows[2])) return void(std::memset(rows[0], 0, count * bytes));
             copy(rows[0], rows[1] + number(rows[2]) * step, count);
           });
}

void add_look_up(Graph& graph, const View& y, const Weights& table, const View& numbers) {
  // The experts' bytes are only counted, so that each row learns which is its own.
  const auto expert_bytes = static_cast<std::int64_t>(table.first_matrix().stored.padded_size);
  View experts = {reinterpret_cast<std::uintptr_t>(table.bytes().data()),
                  Element::byte,
                  {1, y.counts[1], y.counts[2], y.counts[3]}};
  if (table.experts() > 1) experts.strides = {0, 0, expert_bytes, expert_bytes * y.counts[2]};
  const RowNumber number = {numbers.type, static_cast<std::int64_t>(table.first_matrix().rows)};
  add_rows(
      graph,
      Rows<3>{
          .views = {y, experts, numbers}, .work_per_value = kWorkOfScalarCode, .in_place = false},
      [=](auto rows, std::int64_t count) {
        const auto row = static_cast<std::int32_t>(number(rows[2]));
        table.expert((reinterpret_cast<std::uintptr_t>(rows[1]) - experts.start) / expert_bytes)
            .look_up({&row, 1}, {floats(rows[0]), static_cast<std::size_t>(count)});
      });
}

void add_scatter(Graph& graph, const View& table, const View& x, const View& numbers,
                 const Encode& encode) {
  if (table.overlaps(x) || table.overlaps(numbers))
    fail(Fault::argument, "SCATTER's y overlaps an operand; give y a buffer of its own");
  const std::int64_t step = table.strides[1];
  const RowNumber number = {numbers.type, table.counts[1]};
  const Rows<3> arrays = {.views = {first_rows(table, x), dense_along(graph, 1, x), numbers},
                          .work_per_value = encode ? kWorkOfFunction : 1,
                          .table = 0,
                          .table_bytes = (table.counts[1] - 1) * step};
  if (encode) {
    return add_as_they_lie(graph, arrays, [=, count = x.counts[0]](auto rows, auto) {
      encode({floats(rows[1]), static_cast<std::size_t>(count)},
             reinterpret_cast<std::uint8_t*>(rows[0] + number(rows[2]) * step));
    });
  }
  const RowCopy copy(graph.kernels, table, arrays.views[1]);
  add_as_they_lie(graph, arrays, [=](auto rows, std::int64_t count) {
    copy(rows[0] + number(rows[2]) * step, rows[1], count);
  });
}

}  // namespace qj
