// Steps, planned once and run many times. See graph.h.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/ops/context.hpp"
#include "runtime/ops/graph/temporaries.hpp"

namespace qj {

class Graph {
 public:
  explicit Graph(Context& context)
      : context(context), kernels(checked_row_kernels(context.table)) {}

  std::uintptr_t temporary(std::uint64_t bytes) { return temporaries_.add(bytes); }
  View temporary(Element type, const Counts& counts);
  const Step& add(std::unique_ptr<Step> step);

  // A temporary that a step made from `source` by `recipe`, unless the source has changed since; or
  // 0.
  std::uintptr_t recall(const View& source, std::uint64_t recipe) const;
  void remember(const View& source, std::uint64_t recipe, std::uintptr_t result);

  void finish();
  std::span<const Stage> stages() const { return stages_; }
  std::uint64_t workspace_size() const;

  void run() const;
  void compute(std::span<std::uint8_t> workspace, std::uint64_t stage, Share thread) const;

  Context& context;
  const RowKernels& kernels;

 private:
  struct Memory {
    View source;
    std::uint64_t recipe;
    std::uintptr_t result;
  };

  void require_finished() const;

  std::vector<std::unique_ptr<Step>> steps_;
  Temporaries temporaries_;
  std::vector<Memory> memories_;
  std::vector<Stage> stages_;
  std::int64_t temporary_bytes_ = -1;  // until it is finished
};

}  // namespace qj
