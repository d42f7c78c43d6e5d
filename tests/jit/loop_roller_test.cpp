#include "jit/ir/loop_roller.hpp"

#include "jit/ir/builder.hpp"
#include "support/helpers.hpp"

using qj::Builder;
using qj::Op;
using qj::Pointer;

namespace {

// Each trip stores what `compute` gives, `step(trip)` bytes into the sums.
template <class Compute, class Step>
qj::Program rolled(int trips, Compute compute, Step step) {
  Builder builder(qj::Isa::avx2);
  builder.repeat(trips, [&](int trip) {
    builder.store({Pointer::sums, step(trip)}, compute(builder, trip));
  });
  return qj::roll_loops(builder.finish());
}

int count(const qj::Program& program, Op op) {
  return std::ranges::count(program.instructions, op, &qj::Instruction::op);
}

int evenly(int trip) { return 32 * trip; }

// The shift differs from trip to trip, and the addition does not.
qj::Value shifted_sum(Builder& builder, int trip) {
  const qj::Value scales = builder.load(Op::load, {Pointer::header});
  return builder(Op::add32, builder.load(Op::load, {Pointer::weights, 64 * trip}),
                 builder.shift(Op::shift_right32, scales, trip + 1));
}

}  // namespace

BOOST_AUTO_TEST_SUITE(loop_roller)

BOOST_AUTO_TEST_CASE(what_trips_share_is_looped_and_the_rest_is_tabled) {
  const qj::Program program = rolled(5, shifted_sum, evenly);
  BOOST_TEST(count(program, Op::add32) == 1);
  BOOST_TEST(count(program, Op::shift_right32) == 5);
  BOOST_TEST(test::mentions(program.text(), "[locals+0+32*trip]"));
  BOOST_TEST(test::mentions(program.text(), "end_loop\nadvance [weights-320]\nadvance [sums-160]"));
}

BOOST_AUTO_TEST_CASE(uneven_stores_and_large_tables_stay_unrolled) {
  BOOST_TEST(count(rolled(5, shifted_sum, [](int trip) { return 32 * trip * trip; }), Op::loop) ==
             0);
  BOOST_TEST(count(rolled(600, shifted_sum, evenly), Op::loop) == 0);
}

BOOST_AUTO_TEST_CASE(what_an_earlier_trip_stored_is_never_read_ahead) {
  const auto shifted_state = [](Builder& builder, int trip) {
    return builder.shift(Op::shift_left32, builder.load(Op::load_state, {Pointer::sums}), trip + 1);
  };
  BOOST_TEST(count(rolled(3, shifted_state, [](int /*trip*/) { return 0; }), Op::loop) == 0);
}

BOOST_AUTO_TEST_SUITE_END()
