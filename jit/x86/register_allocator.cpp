#include "jit/x86/register_allocator.hpp"

#include <algorithm>
#include <climits>
#include <optional>
#include <tuple>

namespace qj {
namespace {

constexpr int kNever = INT_MAX;

class Allocator {
 public:
  explicit Allocator(const Program& program)
      : program_(program),
        states_(program.instructions.size()),
        later_uses_(program.instructions.size()),
        holders_(program.target.registers() - program.totals, kNoValue) {}

  Allocation run() {
    const std::vector<bool> live = program_.live();
    const auto count = static_cast<int>(live.size());
    for (int index = count - 1; index >= 0; --index) {
      if (!live[index]) continue;
      for_operands(index, [&](int slot, Value value) {
        later_uses_[index][slot] = states_[value].next_use;
      });
      for_operands(index, [&](int /*slot*/, Value value) { states_[value].next_use = index; });
    }
    result_.instructions.reserve(count);
    for (int index = 0; index < count; ++index) {
      if (live[index] && !has_trait(program_.instructions[index].op, kRepeatable)) place(index);
    }
    return std::move(result_);
  }

 private:
  struct State {
    int next_use = kNever;
    int reg = kNoRegister;
    int spill = -1;
  };

  template <class Visit>
  void for_operands(int index, Visit visit) const {
    for (int slot = 0; slot < 3; ++slot) {
      const Value value = program_.instructions[index].operands[slot];
      if (value != kNoValue) visit(slot, value);
    }
  }

  void place(int index) {
    const Instruction& source = program_.instructions[index];
    std::array<Value, 3> values = source.operands;
    const auto count = static_cast<int>(3 - std::ranges::count(values, kNoValue));
    MachineInstruction out = {.op = source.op,
                              .immediate = source.immediate,
                              .address = source.address,
                              .step = source.step};
    busy_ = 0;
    for_operands(index, [&](int slot, Value value) {
      states_[value].next_use = later_uses_[index][slot];
      if (states_[value].reg != kNoRegister) busy_ |= 1U << states_[value].reg;
    });

    const bool folds_lane = has_trait(source.op, kFoldsLane) && program_.target.has(kAvx512);
    const auto foldable = [&](Value value) {
      return has_trait(source.op, kFolds) && std::ranges::count(values, value) == 1 &&
             (should_stay_in_memory(value) || (folds_lane && is_lone_broadcast(value)));
    };
    if (has_trait(source.op, kCommutes) && !foldable(values[count - 1]) &&
        foldable(values[count - 2])) {
      std::swap(values[count - 1], values[count - 2]);
    }
    const bool folds = count > 0 && foldable(values[count - 1]);
    if (is_gather(source.op)) {
      if (!home(values[0])) spill(values[0]);
      out.step = *home(values[0]);
    } else {
      for (int slot = 0; slot < count; ++slot) {
        out.operands[slot] = folds && slot == count - 1 ? kInMemory : fetch(values[slot]);
      }
    }
    if (folds) {
      const Instruction& last = program_.instructions[values[count - 1]];
      out.broadcasts = last.op == Op::broadcast;
      out.address = out.broadcasts ? last.address : *home(values[count - 1]);
    }

    if (has_trait(source.op, kNeedsScratch)) {
      out.scratch = take_register();
      out.result = take_register();
    } else if (has_trait(source.op, kOverwrites)) {
      out.result = overwritable(values[0]);
    } else if (!has_trait(source.op, kEffect)) {
      // The result may take the register of any operand, which is read first.
      for_operands(index, [&](int /*slot*/, Value value) {
        if (states_[value].next_use == kNever) release_register(value);
      });
      busy_ = 0;
      out.result = take_register();
    }
    for_operands(index, [&](int /*slot*/, Value value) { retire_if_dead(value); });
    if (out.result != kNoRegister) hold(index, out.result);
    result_.instructions.push_back(out);
  }

  // Where the whole vector can be read from.
  std::optional<Address> home(Value value) const {
    if (states_[value].spill >= 0) return Address{Pointer::spills, states_[value].spill};
    const Instruction& source = program_.instructions[value];
    return source.op == Op::load || source.op == Op::load_carried ? std::optional(source.address)
                                                                  : std::nullopt;
  }

  bool is_lone_broadcast(Value value) const {
    return program_.instructions[value].op == Op::broadcast && states_[value].reg == kNoRegister &&
           states_[value].next_use == kNever;
  }

  bool should_stay_in_memory(Value value) const {
    const State& state = states_[value];
    if (state.reg != kNoRegister || !home(value)) return false;
    // A register is worth it only if two are to be had, since the result needs one too.
    const auto cheaper = std::ranges::count_if(holders_, [&](Value holder) {
      return holder == kNoValue || states_[holder].next_use > state.next_use;
    });
    return state.next_use == kNever || cheaper < 2;
  }

  int fetch(Value value) {
    if (states_[value].reg == kNoRegister) {
      const int reg = take_register();
      const Instruction& source = program_.instructions[value];
      const bool repeats = has_trait(source.op, kRepeatable);
      result_.instructions.push_back({.op = repeats ? source.op : Op::load,
                                      .result = reg,
                                      .address = repeats ? source.address : *home(value)});
      hold(value, reg);
    }
    return states_[value].reg;
  }

  // A register with the value in it, which the caller may overwrite.
  int overwritable(Value value) {
    const int reg = states_[value].reg;
    if (states_[value].next_use == kNever) return reg;
    const int copy = take_register();
    result_.instructions.push_back({Op::move, copy, {reg, kNoRegister, kNoRegister}});
    return copy;
  }

  int take_register() {
    int best = kNoRegister;
    long best_score = -1;
    for (int reg = 0; reg < std::ssize(holders_); ++reg) {
      if ((busy_ >> reg & 1) != 0) continue;
      const Value holder = holders_[reg];
      const long score = holder == kNoValue ? LONG_MAX : states_[holder].next_use;
      if (score > best_score) std::tie(best, best_score) = std::tuple(reg, score);
      if (holder == kNoValue) break;
    }
    if (holders_[best] != kNoValue) evict(holders_[best]);
    busy_ |= 1U << best;
    return best;
  }

  void spill(Value value) {
    const int reg = fetch(value);
    if (free_spills_.empty()) {
      free_spills_.push_back(result_.spill_bytes);
      result_.spill_bytes += program_.target.vector_bytes();
    }
    states_[value].spill = free_spills_.back();
    free_spills_.pop_back();
    result_.instructions.push_back(
        {.op = Op::store, .operands = {reg, kNoRegister, kNoRegister}, .address = *home(value)});
  }

  void evict(Value value) {
    if (states_[value].spill < 0 && !has_trait(program_.instructions[value].op, kRepeatable))
      spill(value);
    release_register(value);
  }

  void hold(Value value, int reg) {
    holders_[reg] = value;
    states_[value].reg = reg;
  }

  void release_register(Value value) {
    if (states_[value].reg != kNoRegister) holders_[states_[value].reg] = kNoValue;
    states_[value].reg = kNoRegister;
  }

  void retire_if_dead(Value value) {
    State& state = states_[value];
    if (state.next_use != kNever) return;
    release_register(value);
    if (state.spill >= 0) free_spills_.push_back(state.spill);
    state.spill = -1;
  }

  const Program& program_;
  std::vector<State> states_;
  std::vector<std::array<int, 3>> later_uses_;  // of each operand, after its instruction
  std::vector<Value> holders_;                  // by register
  std::vector<int> free_spills_;
  std::uint32_t busy_ = 0;  // registers that the current instruction needs
  Allocation result_;
};

}  // namespace

Allocation allocate_registers(const Program& program) { return Allocator(program).run(); }

}  // namespace qj
