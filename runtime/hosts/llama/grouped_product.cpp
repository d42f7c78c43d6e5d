#include "grouped_product.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "formats/arithmetic.hpp"

namespace quantjit::llama {
namespace {

// An item of work is at most this many rows of activations by this many outputs.
constexpr std::int64_t kItemRows = 128;
constexpr std::int64_t kItemOutputs = 4096;
// Four panels, which the kernels read side by side.
constexpr std::int64_t kOutputMultiple = 64;
constexpr std::int32_t kNoExpert = -1;

struct Row {
  const float* x;
  float* y;
};

// Rows of one matrix.
struct Group {
  std::int64_t matrix;
  std::int64_t first_row;
  std::int64_t rows;
};

// Cuts ggml's work buffer into the arrays that the threads share, and each one's staging area.
class Work {
 public:
  Work(const Tensor& op, int threads, std::byte* memory)
      : next_(reinterpret_cast<std::uintptr_t>(memory)) {
    const Tensor& weights = *op.sources[0];
    const std::int64_t matrices = weights.counts[2] * weights.counts[3];
    const std::int64_t staged_rows = std::min(kItemRows, op.rows());
    group_count = take<std::int64_t>(1).data();
    starts = take<std::int64_t>(matrices + 1);
    rows = take<Row>(op.rows());
    groups = take<Group>(matrices + op.rows() / kItemRows);
    staged_floats_ = staged_rows * (weights.counts[0] + std::min(kItemOutputs, op.counts[0]));
    staging_ = take<float>(threads * staged_floats_);
  }
  std::uintptr_t end() const { return next_; }
  std::span<float> staging(int thread) const {
    return staging_.subspan(thread * staged_floats_, staged_floats_);
  }

  std::int64_t* group_count;
  std::span<std::int64_t> starts;  // of each matrix's rows
  std::span<Row> rows;
  std::span<Group> groups;

  static constexpr std::uintptr_t kAlignment = 64;

 private:
  template <class T>
  std::span<T> take(std::size_t count) {
    const std::uintptr_t start = next_ + -next_ % kAlignment;
    next_ = start + count * sizeof(T);
    return {reinterpret_cast<T*>(start), count};  // NOLINT(performance-no-int-to-ptr)
  }

  std::uintptr_t next_;
  std::int64_t staged_floats_;
  std::span<float> staging_;
};

// Calls visit(matrix, row) for every row of the result.
template <class Visit>
void for_rows(const Tensor& op, const Visit& visit) {
  const Tensor& weights = *op.sources[0];
  const Tensor& x = *op.sources[1];
  const Tensor* ids = op.sources[2];
  for (std::int64_t i3 = 0; i3 < op.counts[3]; ++i3) {
    for (std::int64_t i2 = 0; i2 < op.counts[2]; ++i2) {
      // Without ids, each matrix serves an equal run of the batch.
      const std::int64_t in_turn = i3 * weights.counts[3] / op.counts[3] * weights.counts[2] +
                                   i2 * weights.counts[2] / op.counts[2];
      for (std::int64_t i1 = 0; i1 < op.counts[1]; ++i1) {
        visit(ids != nullptr ? *ids->at<std::int32_t>(i1, i2) : in_turn,
              Row{x.at<float>(0, i1 % x.counts[1], i2, i3), op.at<float>(0, i1, i2, i3)});
      }
    }
  }
}

void sort_rows(const Tensor& op, const Work& work) {
  const std::int64_t matrices = std::ssize(work.starts) - 1;
  const auto exists = [&](std::int64_t matrix) { return matrix >= 0 && matrix < matrices; };
  std::ranges::fill(work.starts, 0);
  for_rows(op, [&](std::int64_t matrix, Row row) {
    if (exists(matrix)) {
      ++work.starts[matrix];
    } else {
      std::fill_n(row.y, op.counts[0], matrix == kNoExpert ? 0.0F : NAN);
    }
  });
  // Each matrix fills its part from the back, which leaves `starts` as it should be.
  std::partial_sum(work.starts.begin(), work.starts.end(), work.starts.begin());
  for_rows(op, [&](std::int64_t matrix, Row row) {
    if (exists(matrix)) work.rows[--work.starts[matrix]] = row;
  });
}

}  // namespace

std::size_t GroupedProduct::work_bytes(const Tensor& op, int threads) const {
  return Work(op, threads, nullptr).end() + Work::kAlignment;
}

void GroupedProduct::prepare(const Tensor& op, const Worker& worker) const {
  if (worker.index != 0) return;
  const Work work(op, worker.count, worker.work);
  sort_rows(op, work);
  *work.group_count = 0;
  for (std::int64_t matrix = 0; matrix + 1 < std::ssize(work.starts); ++matrix) {
    const std::int64_t rows = work.starts[matrix + 1] - work.starts[matrix];
    const std::int64_t groups = qj::ceil_div(rows, kItemRows);
    for (std::int64_t group = 0; group < groups; ++group) {
      const std::int64_t first = rows * group / groups;
      work.groups[(*work.group_count)++] = {matrix, work.starts[matrix] + first,
                                            rows * (group + 1) / groups - first};
    }
  }
}

bool GroupedProduct::compute_item(const Tensor& op, const Worker& worker, int item) const {
  const Work work(op, worker.count, worker.work);
  const std::int64_t groups = *work.group_count;
  if (groups == 0) return false;
  const std::int64_t in = op.sources[0]->counts[0];
  const std::int64_t out = op.counts[0];
  const std::int64_t cuts = std::max(qj::ceil_div(wanted_items(op, worker.count), groups),
                                     qj::ceil_div(out, kItemOutputs));
  const std::int64_t width = qj::round_up(qj::ceil_div(out, cuts), kOutputMultiple);
  const std::int64_t first = item / groups * width;
  if (first >= out) return false;

  const Group& group = work.groups[item % groups];
  const std::span rows = work.rows.subspan(group.first_row, group.rows);
  const std::int64_t outputs = std::min(width, out - first);
  const std::span x = work.staging(worker.index).first(group.rows * in);
  const std::span y = work.staging(worker.index).subspan(x.size(), group.rows * outputs);
  for (std::int64_t i = 0; i < group.rows; ++i) std::copy_n(rows[i].x, in, &x[i * in]);
  context().matmulWT(x, weight_of(*op.sources[0])->matrix(group.matrix).rows(first, outputs), y,
                     mode_for(op));
  for (std::int64_t i = 0; i < group.rows; ++i)
    std::copy_n(&y[i * outputs], outputs, rows[i].y + first);
  return true;
}

}  // namespace quantjit::llama
