// The models that are being loaded, each on a thread, and the memory that they and earlier ones
// hold. A host may first offer every weight. It then places the tensors in buffers, and marks those
// as weights, in either order.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "settings.hpp"
#include "weights/late_copies.hpp"
#include "weights/memory_budget.hpp"
#include "weights/tally.hpp"
#include "weights/type_map.hpp"

namespace quantjit::llama {

class Loads {
 public:
  Loads(const Host& host, const Settings& settings, TypeMap& types, LateCopies& late_copies,
        Report& report)
      : host_(host),
        settings_(settings),
        types_(types),
        late_copies_(late_copies),
        report_(report) {}

  // Ends this thread's last load, whether that succeeded, failed or was a rehearsal.
  void begin();
  // The same, and reports the finished loads of other threads too.
  void end();

  // Sets memory aside for an offered weight's panels, or says why there is none.
  std::string reserve(const Tensor& weights);
  void keep_in_place(const Tensor& weights, const std::string& reason);

  // The plug-in's own buffers.
  void note_allocated(std::uint64_t bytes);
  void note_freed(std::uint64_t bytes);

  // Any tensor that gets a place, and any buffer of weights.
  void note_tensor(const Tensor& tensor);
  void note_weights(Words buffer);

  // An RPC server's load ends only with the first graph after its weights, as does one without the
  // hook.
  void note_first_use(const Tensor& weights);
  void note_received(const Tensor& weights);
  void note_graph() {
    if (awaits_graph_.load(std::memory_order_relaxed) && awaits_graph_.exchange(false)) end();
  }

 private:
  // The tensors of a buffer that may yet be marked. Another buffer can get the same address.
  struct Unmarked {
    std::size_t buffer_bytes = 0;
    std::vector<Tensor> tensors;
  };
  struct Load {
    std::optional<MemoryBudget> budget;
    std::set<std::string, std::less<>> reserved;  // a name may be offered twice
    std::uint64_t promised = 0;                   // and not yet allocated
    std::map<std::string, std::string> reasons;   // for serving in place
    std::map<Words, Unmarked> unmarked;
    Tally tally;
    bool is_placed = false;
  };

  void count_until_graph(const Tensor& weights, const char* unoffered);

  // These need the lock.
  Load& own() { return current_[std::this_thread::get_id()]; }
  Load& asking();
  void count(Load& load, const Tensor& weights, const char* unoffered);
  void report(const Load& load);
  void end_own();

  const Host& host_;
  const Settings& settings_;
  TypeMap& types_;
  LateCopies& late_copies_;
  Report& report_;
  std::mutex mutex_;
  std::map<std::thread::id, Load> current_;
  std::uint64_t held_ = 0;
  std::atomic<bool> awaits_graph_ = false;
};

}  // namespace quantjit::llama
