// The models that are being loaded, each on a thread, and the memory that they and earlier ones
// hold. A host first offers every weight, and then allocates one buffer for those that were taken.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "host.hpp"
#include "memory_budget.hpp"
#include "model_load.hpp"

namespace quantjit::llama {

class Loads {
 public:
  explicit Loads(const Host& host) : host_(host), users_budget_(budget_from_environment()) {}

  // Ends this thread's last load, whether that succeeded, failed or was a rehearsal.
  void begin();
  // The same, and reports the finished loads of other threads too.
  void end();

  // Why there is no memory for this weight; empty if there is.
  std::string shortage(const Tensor& weights);
  // Sets memory aside for it, or returns the shortage.
  std::string take(const Tensor& weights);
  void leave(const Tensor& weights, const std::string& reason);

  // The plug-in's own buffers.
  void note_allocated(std::uint64_t bytes);
  void note_freed(std::uint64_t bytes);
  // Any buffer of weights.
  void note_weights(Words buffer);

 private:
  struct Current {
    ModelLoad model;
    std::optional<MemoryBudget> budget;
  };

  // These need the lock.
  Current& asking();
  std::string shortage_in(Current& load, const Tensor& weights);
  void report(const ModelLoad& model);
  void end_own();

  const Host& host_;
  const std::optional<MemoryBudget> users_budget_;
  std::mutex mutex_;
  std::map<std::thread::id, Current> current_;
  std::uint64_t held_ = 0;
  bool saw_model_ = false;
};

}  // namespace quantjit::llama
