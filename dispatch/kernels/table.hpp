// The kernel table. A kernel enters it only after its cross-check, and nothing ever leaves, so
// readers follow atomic pointers and take no lock.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "dispatch/check/first_use.hpp"
#include "dispatch/kernels/kernel.hpp"
#include "dispatch/tuning/profile.hpp"

namespace qj {

// What serves one variant.
struct Selection {
  std::unique_ptr<const Kernel> kernel;  // null if it was refused, and for the interpreter
  Isa isa;
  std::string name;
  std::string reason;
  bool past_a_limit = false;  // it was refused for a cause that a lower ISA would not mend
  std::uint64_t steps = 0;    // that it took to emit and check
  std::unique_ptr<const KernelCode> code;  // of an entry's first batched kernel, for the next

  // The mode that really serves.
  Activations mode(const Format& format, Activations wanted) const {
    return kernel ? kernel->plan.mode : format.effective(wanted);
  }
};

class KernelTable {
 public:
  using Log = std::function<void(const std::string& line)>;
  using Emitter = std::function<KernelCode(const Format&, Order, Target, const Variant&,
                                           const KernelCode* sibling)>;

  // All variants for one key: descriptor content, block order and ISA.
  class Entry {
   public:
    Entry(const KernelTable& table, FormatPtr format, Order order, IsaChoice isa);
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry() { delete lower_.load(); }

    Isa isa() const { return isa_.isa; }
    const Tuning& tuning(Activations mode) const { return tunings_[static_cast<int>(mode)]; }

   private:
    friend class KernelTable;
    static constexpr std::size_t kModes = kActivationNames.size();

    struct Slot {
      std::atomic<const Selection*> published = nullptr;
      std::mutex emitting;
      std::unique_ptr<Selection> owned;
    };

    FormatPtr format_;
    Order order_;
    IsaChoice isa_;
    std::array<Tuning, kModes> tunings_;
    // By mode, tile strips and rows.
    std::array<std::array<std::array<Slot, kMaxTileRows>, kMaxTileStrips + 1>, kModes> slots_;
    std::array<std::atomic<const KernelCode*>, kModes> batched_code_{};  // by mode
    std::atomic<Entry*> lower_ = nullptr;
    Entry* next_ = nullptr;  // in its bucket
  };

  KernelTable(IsaChoice isa, Log log, Driver driver, Emitter emitter = emit_kernel,
              Profile profile = {});
  KernelTable(const KernelTable&) = delete;
  KernelTable& operator=(const KernelTable&) = delete;
  ~KernelTable();

  Entry& entry(const FormatPtr& format, Order order);
  const Selection& select(Entry& entry, Variant variant);
  // The entry of the next ISA that this CPU runs, for a call that needs a refused kernel.
  Entry& entry_below(Entry& entry, const Selection& refused);

  // For another table's new selection, which must live as long as this table is asked.
  void report(const Selection& selection, bool is_emitted);

  const IsaChoice& isa() const { return isa_; }
  const Log& log() const { return log_; }
  const Profile& profile() const { return profile_; }
  // The profile's problems, one a line.
  const std::string& profile_problems() const { return profile_problems_; }
  std::uint64_t kernel_count() const { return kernel_count_; }
  // The latest case of the lowest ISA, or the interpreter, serving in a kernel's place; or null.
  const Selection* fallback() const { return fallback_; }

 private:
  Selection make_selection(const Entry& entry, const Variant& variant) const;

  IsaChoice isa_;
  Log log_;
  Driver driver_;
  Emitter emitter_;
  Profile profile_;
  std::string profile_problems_;
  std::array<std::atomic<Entry*>, 256> buckets_{};
  std::atomic<std::uint64_t> kernel_count_ = 0;
  std::atomic<const Selection*> fallback_ = nullptr;
};

}  // namespace qj
