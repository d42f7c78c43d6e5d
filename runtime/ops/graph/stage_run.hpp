// One run of one stage.
#pragma once

#include "runtime/ops/graph/schedule.hpp"

namespace qj {

class StageRun {
 public:
  struct Part {
    const Task* task = nullptr;
    Share share;
  };

  // `temporaries` is where those of the workspace begin.
  StageRun(const Stage& stage, std::uintptr_t temporaries, std::uint64_t threads);

  // Each thread owns neighbouring shares of every task. So it reads long runs of weights, and on
  // several NUMA nodes those that lie on its own.
  std::uint64_t count_of(std::uint64_t thread) const;
  Part part_of(std::uint64_t thread, std::uint64_t index) const;
  // The threads that own any are the first so many.
  std::uint64_t owners() const;

  void run(const Part& part, ScratchPool& scratch) const;
  std::span<const std::uint8_t> first_bytes(const Part& part) const;

 private:
  std::uint64_t shares_of(const Task& task) const;
  template <class Visit>
  void for_owned(std::uint64_t thread, Visit visit) const;
  Addresses addresses_of(const Step& step, const std::uint8_t* scratch = nullptr,
                         std::int64_t block = 0, std::int64_t first_slice = 0) const;

  const Stage& stage_;
  std::uintptr_t temporaries_;
  std::uint64_t threads_;
};

}  // namespace qj
