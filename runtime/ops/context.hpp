#pragma once

#include <span>

#include "runtime/ops/job.hpp"
#include "runtime/system/thread_pool.hpp"

namespace qj {

class Context {
 public:
  // Without a profile, it loads the one that QUANTJIT_PROFILE names.
  Context(std::optional<Isa> cap, std::size_t threads, KernelTable::Log log,
          const Profile* profile = nullptr);

  // On the context's own threads.
  void multiply(const Job& job);

  // On the host's threads, through a workspace that records what it was prepared for.
  static std::uint64_t workspace_size(const Job& job);
  static void prepare(const Job& job, std::span<std::uint8_t> workspace, std::uint64_t ith,
                      std::uint64_t nth);
  void compute(const Job& job, std::span<const std::uint8_t> workspace, std::uint64_t ith,
               std::uint64_t nth);

  KernelTable table;
  ThreadPool pool;

 private:
  ScratchPool prepared_;
  ScratchPool scratch_;
};

}  // namespace qj
