// A kernel before registers and encodings: vector operations in static single assignment.
//
// Control operations cut the program into straight blocks, and no value outlives its block: loops
// carry their state in memory, or in *totals*, which are registers set aside for the whole program.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "jit/ir/kernel_args.hpp"
#include "jit/target.hpp"

namespace qj {

enum OpTraits : unsigned {
  kRepeatable = 1,  // a load that can be issued again instead of being kept
  kEffect = 2,      // has no result, and stays where it is
  kControl = 4 | kEffect,
  kFolds = 8,                // its last operand may be in memory
  kCommutes = 16,            // in its last two operands
  kOverwrites = 32,          // its result takes the register of its first operand
  kNeedsScratch = 64,        // a spare register; all its registers differ
  kAccess = 128,             // it reads or writes `address`, and computes nothing
  kFoldsLane = 256 | kFolds  // with AVX-512, that operand may also be a broadcast
};

// A suffix is the width of an element in bits. Operands are a, b and c.
#define QJ_OPS(X)                                                                                  \
  X(load, kAccess | kRepeatable)                                                                   \
  X(load16, kAccess | kRepeatable) /* zero-extends an element into each lane */                    \
  X(load8, kAccess | kRepeatable)                                                                  \
  X(load8_signed, kAccess | kRepeatable)                                                           \
  X(load_half, kAccess | kRepeatable)                                                              \
  X(broadcast, kAccess | kRepeatable)                                                              \
  X(broadcast_half, kAccess | kRepeatable) /* as a float */                                        \
  X(broadcast_bytes, kAccess)              /* `immediate` of them, a power of two up to 16 */      \
  X(load_state, kAccess)                   /* from memory that the block also writes */            \
  X(load_carried, kAccess | kRepeatable)   /* the same, if its last use comes before that write */ \
  X(load_rows, kAccess)                    /* 128-bit part i from address + i * step */            \
  X(load_lanes,                                                                                    \
    kAccess | kNeedsScratch) /* `immediate` bytes for lane i from address + i * step */            \
  X(gather_lanes, kAccess | kNeedsScratch) /* address[a], by a load for each lane */               \
  X(gather_bytes, kAccess | kNeedsScratch) /* that, with byte `immediate` of a as the index */     \
  X(store, kAccess | kEffect)                                                                      \
  X(prefetch, kAccess | kEffect)        /* into L2 */                                              \
  X(prefetch_near, kAccess | kEffect)   /* into L1 */                                              \
  X(prefetch_listed, kAccess | kEffect) /* step.base + the 64-bit offset at address */             \
  X(move, 0)                                                                                       \
  X(bit_and, kFolds | kCommutes)                                                                   \
  X(bit_or, kFolds | kCommutes)                                                                    \
  X(bit_xor, kFolds | kCommutes)                                                                   \
  X(and_not, kFolds)                             /* ~a & b */                                      \
  X(or_masked, kFolds | kCommutes | kOverwrites) /* a | b & c; AVX-512 */                          \
  X(add_where_set8, kOverwrites)                 /* b & c ? a + *address : a; AVX-512 */           \
  X(shift_left32, 0)                                                                               \
  X(shift_right32, 0)                                                                              \
  X(shift_signed32, 0)                                                                             \
  X(shift_left_each, kFolds) /* by the counts in b */                                              \
  X(shift_right_each, kFolds)                                                                      \
  X(shift_left16, 0)                                                                               \
  X(shift_signed16, 0)                                                                             \
  X(add8, kFolds | kCommutes)                                                                      \
  X(add16, kFolds | kCommutes)                                                                     \
  X(add32, kFolds | kCommutes)                                                                     \
  X(subtract8, kFolds)                                                                             \
  X(subtract32, kFolds)                                                                            \
  X(saturating_add8, kFolds | kCommutes) /* unsigned */                                            \
  X(min8, kFolds | kCommutes)            /* unsigned */                                            \
  X(multiply16, kFolds | kCommutes)                                                                \
  X(multiply_high16, kFolds | kCommutes) /* unsigned */                                            \
  X(absolute8, kFolds)                                                                             \
  X(absolute32, kFolds)                                                                            \
  X(max32, kFolds | kCommutes)                                                                     \
  X(multiply32, kFolds | kCommutes)                                                                \
  X(equal8, kFolds | kCommutes) /* comparisons give all ones or zero */                            \
  X(equal32, kFolds | kCommutes)                                                                   \
  X(greater8, kFolds)                                                                              \
  X(shuffle8, kFolds) /* a[b], within 128 bits */                                                  \
  X(interleave_low32, kFolds)                                                                      \
  X(interleave_high32, kFolds)                                                                     \
  X(interleave_low64, kFolds)                                                                      \
  X(interleave_high64, kFolds)                                                                     \
  X(permute32, kFolds)                   /* b[a] */                                                \
  X(permute16, kFolds)                   /* b[a]; AVX-512 */                                       \
  X(permute_two32, kFolds | kOverwrites) /* (b, c)[a]; AVX-512 */                                  \
  X(permute_two16, kFolds | kOverwrites) /* (a, c)[b]; AVX-512 */                                  \
  X(permute8, kFolds)                    /* b[a]; VBMI */                                          \
  X(permute_two8, kFolds | kOverwrites)  /* (a, c)[b]; VBMI */                                     \
  X(shift_into_bytes, kFolds) /* each byte is 64 bits of b, rotated right by a's; VBMI */          \
  X(xor_bits8, kFolds)        /* bit i is the parity of a & byte 7 - i of b's 64 bits; GFNI */     \
  X(select_bits, kOverwrites) /* c ? b : a, bit by bit; AVX-512 */                                 \
  X(select32, 0)              /* c < 0 ? b : a; AVX2 */                                            \
  X(dot8_pairs, kFolds)       /* unsigned a . signed b, in 16 bits */                              \
  X(dot16_pairs, kFolds | kCommutes)                                                               \
  X(dot8_quads, kFoldsLane | kOverwrites)            /* a + unsigned b . signed c; VNNI */         \
  X(dot16_add, kFoldsLane | kCommutes | kOverwrites) /* a + b . c, in pairs; VNNI */               \
  X(int_to_float, kFolds)                                                                          \
  X(half_to_float, 0)                                                                              \
  X(add_float, kFolds | kCommutes)                                                                 \
  X(subtract_float, kFolds)                                                                        \
  X(multiply_float, kFoldsLane | kCommutes)                                                        \
  X(divide_float, kFolds)                                                                          \
  X(root_float, kFolds)                                                                            \
  X(min_float, kFolds)                                                                             \
  X(max_float, kFolds)                                  /* b, if either is NaN */                  \
  X(multiply_add, kFoldsLane | kCommutes | kOverwrites) /* a + b * c, rounded once */              \
  X(scale_add, kFolds | kOverwrites)                    /* a * b + c, rounded once */              \
  X(narrow_to_bfloats, kFolds)                          /* those of b, then those of a; BF16 */    \
  X(halves_to_bfloats, kNeedsScratch)                   /* both of each lane; BF16 */              \
  X(dot_bfloats, kFoldsLane | kCommutes | kOverwrites)  /* a + b . c, in pairs; BF16 */            \
  X(total, 0)                                           /* the one numbered `immediate` */         \
  X(set_total, kEffect)                                                                            \
  X(add_to_total, kEffect | kFolds | kCommutes) /* += a * b, rounded once */                       \
  X(dot_bfloats_to_total, kEffect | kFoldsLane | kCommutes)                                        \
  X(dot8_quads_to_total, kEffect | kFoldsLane)                                                     \
  X(add_to_total32, kEffect | kFolds)                                                              \
  X(dot16_to_total, kEffect | kFoldsLane | kCommutes)                                              \
  /* AMX's tile number `immediate`, whose rows lie step.offset bytes apart in memory */            \
  X(tile_zero, kEffect)                                                                            \
  X(tile_load, kAccess | kEffect)                                                                  \
  X(tile_store, kAccess | kEffect)                                                                 \
  X(tile_dot8_quads, kEffect) /* += signed x . unsigned W; see kFirstTileOfX */                    \
  X(tile_dot_bfloats, kEffect)                                                                     \
  X(loop, kControl) /* `immediate` is a number or a LoopCount */                                   \
  X(end_loop, kControl)                                                                            \
  X(step, kControl)    /* address.base += its Walk::strip_step */                                  \
  X(rewind, kControl)  /* address.base = its Walk::start */                                        \
  X(advance, kControl) /* address.base += address.offset */

enum class Op : std::uint8_t {
#define QJ_ENUMERATOR(name, traits) name,
  QJ_OPS(QJ_ENUMERATOR)
#undef QJ_ENUMERATOR
};

#define QJ_TRAITS(name, traits) static_cast<unsigned>(traits),
inline constexpr std::array kOpTraits = {QJ_OPS(QJ_TRAITS)};
#undef QJ_TRAITS

constexpr bool has_trait(Op op, unsigned trait) {
  return (kOpTraits[static_cast<int>(op)] & trait) == trait;
}

constexpr bool is_on_tiles(Op op) { return op >= Op::tile_zero && op <= Op::tile_dot_bfloats; }
// Tile 2i + j sums the products of tile i of x and tile j of W.
inline constexpr int kFirstTileOfX = 4;
inline constexpr int kFirstTileOfW = 6;

// These read their one operand from memory, at `step`.
constexpr bool is_gather(Op op) { return op == Op::gather_lanes || op == Op::gather_bytes; }
constexpr bool reads_state(Op op) {
  return op == Op::load_state || op == Op::load_carried || op == Op::total;
}

// Loops whose counts come from KernelArgs, as do the pointer steps of the first two.
enum LoopCount { kEachUnit = -1, kEachStrip = -2, kEachGroup = -3 };

// base + offset + strides * KernelArgs::stride + trip_bytes * the innermost loop's trips so far.
// It has at most one of the last two terms.
struct Address {
  Pointer base = Pointer::constants;
  int offset = 0;
  int strides = 0;
  int trip_bytes = 0;

  Address plus(const Address& step, int times) const {
    return {base, offset + times * step.offset, strides + times * step.strides, trip_bytes};
  }
  bool operator==(const Address&) const = default;
};

// The index of the instruction that computes it.
using Value = int;
inline constexpr Value kNoValue = -1;

struct Instruction {
  Op op = Op::move;
  std::array<Value, 3> operands = {kNoValue, kNoValue, kNoValue};
  int immediate = 0;
  Address address;
  Address step;

  bool operator==(const Instruction&) const = default;
};

// Unrolled trips that could be a loop: the first instruction of each, then the end of the last.
// They pass state on through memory and totals only.
using Repeat = std::vector<Value>;

struct Program {
  Target target = Isa::avx2;
  std::vector<Instruction> instructions;
  std::vector<std::uint8_t> constants;
  int local_bytes = 0;
  int totals = 0;
  std::vector<Repeat> repeats;

  // False for each instruction whose result no effect depends on.
  std::vector<bool> live() const;
  std::string text() const;
};

}  // namespace qj
