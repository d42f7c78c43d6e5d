#pragma once

#include <span>

#include "dispatch/kernels/table.hpp"
#include "runtime/ops/product.hpp"
#include "runtime/system/thread_pool.hpp"

namespace qj {

inline constexpr std::uint64_t kMaxThreads = 1024;

struct ContextOptions {
  std::optional<Isa> cap;
  std::size_t threads = 0;
  std::size_t nodes = 0;  // 0 means those of the context's threads
  KernelTable::Log log;
  const Profile* profile = nullptr;  // without one, it loads the one that QUANTJIT_PROFILE names
  RunTeam run_team = nullptr;
};

class Context {
 public:
  explicit Context(const ContextOptions& options);

  // Among which the strips of each matrix are spread.
  std::uint64_t nodes() const { return nodes_; }

  // On the context's own threads.
  void run(const Operation& operation);
  void multiply(const ProductCall& call);
  // Has each thread write the rows of new weights that it will multiply.
  Weights::Filler filler();

  // On the host's threads, through a workspace that records what it was prepared for.
  static std::uint64_t workspace_size(const Operation& operation);
  static void prepare(const Operation& operation, std::span<std::uint8_t> workspace, Share share);
  void compute(const Operation& operation, std::span<const std::uint8_t> workspace, Share share);

  KernelTable table;
  ThreadPool pool;
  ScratchPool workspaces{ScratchPool::Choice::first_free};
  ScratchPool scratch{ScratchPool::Choice::same_as_before};

 private:
  std::uint64_t nodes_;
};

}  // namespace qj
