// The table of all kernels: products, the steps of attention, and compiled operations. Each takes
// one path at its first use: it is named, emitted, cross-checked, told to perf and logged. A call
// that needs a refused one starts again on the next ISA. A warm look-up takes no lock.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <variant>

#include "dispatch/check/first_use.hpp"
#include "dispatch/kernels/attention_kernel.hpp"
#include "dispatch/kernels/growing_set.hpp"
#include "dispatch/kernels/kernel.hpp"
#include "dispatch/tuning/profile.hpp"

namespace qj {

// The first-use check of an operation that is compiled, not emitted. Its address is its key.
struct CompiledCheck {
  const char* name;
  void (*run)(Isa);  // throws an Error if that ISA's code is wrong
};

// What serves one key.
struct Selection {
  Isa isa;
  std::string name;
  std::string reason;
  bool refused = false;
  bool past_a_limit = false;  // it was refused for a cause that a lower ISA would not mend
  std::unique_ptr<const Kernel> kernel;         // if a product was emitted
  std::unique_ptr<const AttentionKernel> step;  // if a step of attention was
  std::uint64_t steps = 0;                      // that it took to emit and check a product
  std::unique_ptr<const KernelCode> code;       // of an entry's first batched kernel, for the next

  // The mode that really serves.
  Activations mode(const Format& format, Activations wanted) const {
    return kernel ? kernel->plan.mode : format.effective(wanted);
  }
};

// An ISA that a call tries, and why it tries no better one.
struct Tier {
  Isa isa;
  const std::string* why;
};

class KernelTable {
 public:
  using Log = std::function<void(const std::string& line)>;
  // For tests: it gets each emitted function before the check does.
  using Tamper = std::function<void(const std::string& name, MachineCode& code)>;

  // A key is a descriptor's content, a block order and an ISA, which make an entry, and a task.
  class Entry {
   public:
    Entry(const Profile& profile, FormatPtr format, Order order, Isa isa);

    const Tuning& tuning(Activations mode) const { return tunings_[static_cast<int>(mode)]; }
    // In w8a8 or bf16.
    const Tuning& amx_tuning(Activations mode) const { return amx_tunings_[is_wide(mode) ? 1 : 0]; }

   private:
    friend class KernelTable;
    struct Slot {
      std::variant<Variant, AttentionVariant, const CompiledCheck*> task;
      std::atomic<const Selection*> published = nullptr;
      std::mutex emitting;
      std::unique_ptr<Selection> owned;
    };

    FormatPtr format_;
    Order order_;
    Isa isa_;
    std::array<Tuning, kKernelModes> tunings_;
    std::array<Tuning, 2> amx_tunings_;
    GrowingSet<Slot, 128> slots_;
    std::array<std::atomic<const KernelCode*>, kKernelModes> batched_code_{};  // by mode
  };

  KernelTable(IsaChoice isa, Log log, Driver driver, Profile profile = {}, Tamper tamper = {});

  Tier best() const { return {isa_.isa, &isa_.reason}; }
  // The next that this CPU runs, for a call that needs a refused kernel.
  Tier below(Tier tier, const Selection& refused) const;

  // `format` is null for what no descriptor shapes.
  Entry& entry(const FormatPtr& format, Order order, Isa isa);
  // A task is one of Slot::task's kinds. `why` is that of the entry's tier.
  template <class Task>
  const Selection& select(Entry& entry, const Task& task, const std::string& why);
  // The best ISA at which the check passes. Isa::scalar, the reference, is not checked.
  Isa checked(const CompiledCheck& check);

  const IsaChoice& isa() const { return isa_; }
  const Log& log() const { return log_; }
  const Profile& profile() const { return profile_; }
  // The profile's problems, one a line.
  const std::string& profile_problems() const { return profile_problems_; }
  std::uint64_t kernel_count() const { return kernel_count_; }
  // The latest case of the lowest ISA, or the interpreter, serving in a kernel's place; or null.
  const Selection* fallback() const { return fallback_; }

 private:
  const Selection& first_use(Entry& entry, Entry::Slot& slot, const std::string& why);
  Selection make_selection(const Entry& entry, const auto& task, const std::string& why) const;
  // Each emits and checks one kind of task, and throws to refuse it.
  void admit(const Entry& entry, const Variant& variant, Selection& selection) const;
  void admit(const Entry& entry, const AttentionVariant& variant, Selection& selection) const;
  static void admit(const Entry& entry, const CompiledCheck* check, Selection& selection);

  IsaChoice isa_;
  Log log_;
  Driver driver_;
  Profile profile_;
  Tamper tamper_;
  std::string profile_problems_;
  GrowingSet<Entry, 256> entries_;
  std::atomic<std::uint64_t> kernel_count_ = 0;
  std::atomic<const Selection*> fallback_ = nullptr;
};

}  // namespace qj
