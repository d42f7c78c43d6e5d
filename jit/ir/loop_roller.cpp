#include "jit/ir/loop_roller.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "jit/ir/builder.hpp"

namespace qj {
namespace {

// One value as each trip computes it.
using Family = std::vector<Value>;

// Tables lie on the caller's stack, and should leave most of L1 to the weights.
constexpr int kMostTableBytes = 16 << 10;
// Trips that differ can put a value in many families. Past this many on average, they are no loop.
constexpr int kMostFamiliesOfAValue = 8;

// What the trips of a repeat have in common.
class LoopBody {
 public:
  struct Member {
    bool tabled = false;
    bool reads_state = false;
    int step = 0;  // of its address, from trip to trip
    std::array<Member*, 3> operands{};
    Value rolled = kNoValue;
    bool used = false;
  };

  LoopBody(const Program& program, const Repeat& repeat) : program_(program) {
    std::vector<Family> effects(repeat.size() - 1);
    for (std::size_t trip = 0; trip < effects.size(); ++trip) {
      for (Value value = repeat[trip]; value < repeat[trip + 1]; ++value) {
        if (has_trait(program.instructions[value].op, kEffect)) effects[trip].push_back(value);
      }
      if (effects[trip].size() != effects[0].size()) is_loop_ = false;
    }
    for (std::size_t index = 0; is_loop_ && index < effects[0].size(); ++index) {
      Family family;
      for (const Family& of_trip : effects) family.push_back(of_trip[index]);
      use(match(family));
    }
    std::erase_if(members, [](const auto& member) { return !member.second.used; });
    if (table_row_bytes() * std::ssize(effects) > kMostTableBytes) is_loop_ = false;
  }

  bool is_loop() const { return is_loop_; }
  int table_row_bytes() const {
    const auto tabled = [](const auto& member) { return member.second.tabled; };
    return std::ranges::count_if(members, tabled) * program_.target.vector_bytes();
  }

  // In the order of the first trip, so operands come first.
  std::map<Family, Member> members;

 private:
  std::optional<int> common_step(const Family& family) const {
    Instruction expected = program_.instructions[family[0]];
    const int step = program_.instructions[family[1]].address.offset - expected.address.offset;
    for (const Value value : family) {
      expected.operands = program_.instructions[value].operands;
      if (expected != program_.instructions[value]) return {};
      expected.address.offset += step;
    }
    // An address has one index. The pointers of stored weights may need it for the step.
    const Pointer base = expected.address.base;
    const bool strided = expected.address.strides != 0 || expected.step.strides != 0;
    if (strided && base <= Pointer::header) return {};
    const bool can_step = base < Pointer::locals;
    return step == 0 || can_step ? std::optional(step) : std::nullopt;
  }

  Member& match(const Family& family) {
    const auto [found, is_new] = members.try_emplace(family);
    Member& member = found->second;
    if (members.size() * family.size() > kMostFamiliesOfAValue * program_.instructions.size())
      is_loop_ = false;
    if (!is_new || !is_loop_) return member;
    const Op op = program_.instructions[family[0]].op;
    const std::optional<int> step = common_step(family);
    const bool invariant = std::ranges::count(family, family[0]) == std::ssize(family);
    member.tabled = !step || (invariant && !has_trait(op, kRepeatable));
    member.step = step.value_or(0);
    if (member.tabled) {
      member.reads_state =
          std::ranges::any_of(family, [&](Value value) { return reads_state(value); });
      return member;
    }
    int operands = 0;
    int tabled = 0;
    for (; operands < 3 && program_.instructions[family[0]].operands[operands] != kNoValue;
         ++operands) {
      Family sources;
      for (const Value value : family)
        sources.push_back(program_.instructions[value].operands[operands]);
      member.operands[operands] = &match(sources);
      tabled +=
          member.operands[operands]->tabled && !member.operands[operands]->reads_state ? 1 : 0;
    }
    // One table for the result is cheaper than one for each operand.
    member.tabled = operands > 1 && tabled == operands;
    // Reading a vector's lanes just after its store would stall.
    const Value source = program_.instructions[family[0]].operands[0];
    if (is_gather(op) && program_.instructions[source].op != Op::load)
      member.operands[0]->tabled = true;
    return member;
  }

  bool reads_state(Value value) {
    if (value == kNoValue) return false;
    const auto [known, is_new] = reads_state_.try_emplace(value);
    if (!is_new) return known->second;
    const Instruction& instruction = program_.instructions[value];
    return known->second = has_trait(instruction.op, kEffect) || qj::reads_state(instruction.op) ||
                           std::ranges::any_of(instruction.operands,
                                               [&](Value operand) { return reads_state(operand); });
  }

  void use(Member& member) {
    if (std::exchange(member.used, true)) return;
    // What depends on an earlier trip cannot be computed before the loop.
    if (member.reads_state) is_loop_ = false;
    for (Member* operand : member.operands) {
      if (operand != nullptr && !member.tabled) use(*operand);
    }
  }

  const Program& program_;
  std::map<Value, bool> reads_state_;
  bool is_loop_ = true;
};

class Roller {
 public:
  explicit Roller(const Program& program)
      : program_(program),
        live_(program.live()),
        builder_(Program{.target = program.target,
                         .constants = program.constants,
                         .local_bytes = program.local_bytes,
                         .totals = program.totals}),
        copies_(program.instructions.size(), kNoValue) {}

  Program run() {
    Value next = 0;
    for (const Repeat& repeat : program_.repeats) {
      LoopBody body(program_, repeat);
      if (!body.is_loop()) continue;
      copy_range(next, repeat.front());
      emit_loop(body, static_cast<int>(repeat.size()) - 1);
      next = repeat.back();
    }
    copy_range(next, static_cast<Value>(live_.size()));
    return builder_.finish();
  }

 private:
  void copy_range(Value first, Value last) {
    for (Value value = first; value < last; ++value) {
      if (live_[value]) copy(value);
    }
  }

  // No value outlives its block, so what is needed again after a loop is computed again.
  Value copy(Value value) {
    if (value == kNoValue) return kNoValue;
    if (copies_[value] != kNoValue) return copies_[value];
    Instruction instruction = program_.instructions[value];
    for (Value& operand : instruction.operands) operand = copy(operand);
    return copies_[value] = builder_.emit(instruction);
  }

  // Returns where the first trip finds each table.
  std::map<const LoopBody::Member*, Address> fill_tables(const LoopBody& body, int trips) {
    std::map<const LoopBody::Member*, Address> tables;
    const int row_bytes = body.table_row_bytes();
    for (int trip = 0; trip < trips; ++trip) {
      for (const auto& [family, member] : body.members) {
        if (!member.tabled) continue;
        Address local = builder_.allocate_local();
        const bool varies = std::ranges::count(family, family[0]) != trips;
        if (trip == 0 || varies) builder_.store(local, copy(family[trip]));
        local.trip_bytes = varies ? row_bytes : 0;
        tables.try_emplace(&member, local);
      }
    }
    return tables;
  }

  // A pointer advances with most of its accesses, and the others make up the difference.
  std::map<Pointer, int> pointer_steps(const LoopBody& body) const {
    std::map<Pointer, std::map<int, int>> votes;
    for (const auto& [family, member] : body.members) {
      const Instruction& instruction = program_.instructions[family[0]];
      const Pointer base = instruction.address.base;
      if (member.tabled || base >= Pointer::locals) continue;
      ++votes[base][member.step];
    }
    std::map<Pointer, int> steps;
    for (const auto& [base, counts] : votes) {
      steps[base] = std::ranges::max_element(counts, {}, &std::pair<const int, int>::second)->first;
    }
    return steps;
  }

  void emit_loop(LoopBody& body, int trips) {
    const auto tables = fill_tables(body, trips);
    std::map<Pointer, int> steps = pointer_steps(body);
    builder_.loop(trips);
    for (auto& [family, member] : body.members) {
      if (member.tabled) {
        member.rolled = builder_.load(Op::load, tables.at(&member));
        continue;
      }
      Instruction instruction = program_.instructions[family[0]];
      for (int slot = 0; slot < 3 && member.operands[slot] != nullptr; ++slot) {
        instruction.operands[slot] = member.operands[slot]->rolled;
      }
      instruction.address.trip_bytes = member.step - steps[instruction.address.base];
      member.rolled = builder_.emit(instruction);
    }
    std::erase_if(steps, [](const auto& step) { return step.second == 0; });
    for (const auto& [pointer, step] : steps) builder_.advance(pointer, step);
    builder_.end_loop();
    for (const auto& [pointer, step] : steps) builder_.advance(pointer, -trips * step);
    std::ranges::fill(copies_, kNoValue);
  }

  const Program& program_;
  std::vector<bool> live_;
  Builder builder_;
  std::vector<Value> copies_;
};

}  // namespace

Program roll_loops(Program program) {
  return program.repeats.empty() ? std::move(program) : Roller(program).run();
}

}  // namespace qj
