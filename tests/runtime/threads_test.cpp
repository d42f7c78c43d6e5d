#include <atomic>
#include <cmath>
#include <latch>
#include <thread>

#include "runtime/system/thread_pool.hpp"
#include "support/blocks.hpp"
#include "support/kernel_check.hpp"
#include "support/shares.hpp"

using namespace test;

namespace {

void on_threads(std::size_t count, const std::function<void(std::size_t)>& work) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (std::size_t ith = 0; ith < count; ++ith) threads.emplace_back(work, ith);
}

Floats multiply_in_shares(const Context& context, const Floats& x, const AnyWeights& weights,
                          Activations mode, std::size_t nth) {
  Floats y(x.size() / weights.in() * weights.out(), NAN);
  const quantjit::Matmul call(x, weights, y, mode);
  Bytes storage(context.workspace_size(call) + 1);
  const auto workspace = std::span(storage).subspan(1);
  on_threads(nth, [&](std::size_t ith) { context.prepare(call, workspace, ith, nth); });
  on_threads(nth, [&](std::size_t ith) { context.compute(call, workspace, ith, nth); });
  return y;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(threads)

BOOST_AUTO_TEST_CASE(results_have_the_same_bits_at_any_thread_count) {
  for (const Context& alone : contexts()) {
    const auto isa = static_cast<Isa>(alone.info().isa);
    const std::array pools = {Context({.isa = isa, .threads = 2}),
                              Context({.isa = isa, .threads = 16})};
    for (const Order order : kOrders) {
      const AnyWeights weights = AnyWeights::random(Format::find("q5_k"), order,
                                                    {isa == Isa::scalar ? 70U : 1111U, 768}, 1);
      for (const Activations mode : kModes) {
        if (!is_its_turn(weights.format(), order, mode)) continue;
        for (const std::size_t m : {1, 3, isa == Isa::scalar ? 9 : 301}) {
          const Floats x = gaussian(m * 768, 2);
          const Floats expected = multiply(alone, x, weights, mode);
          for (const Context& pool : pools)
            BOOST_TEST(same_bits(multiply(pool, x, weights, mode), expected));
          for (const std::size_t nth : {1, 7}) {
            BOOST_TEST(same_bits(multiply_in_shares(alone, x, weights, mode, nth), expected));
          }
        }
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(shares_cover_every_output_once) {
  Bytes bytes;
  Floats expected;
  for (int o = 0; o < 40; ++o) {
    bytes = bytes + q8_block(o + 1);
    expected.push_back(4064.0F * static_cast<float>(o + 1));
  }
  const AnyWeights weights = weights_of("q8_0", 40, bytes);
  for (std::size_t nth = 1; nth <= 64; ++nth) {
    for (const int m : {1, 64}) {
      const Context& context = contexts()[nth % contexts().size()];
      const AnyWeights packed = weights.prepack(kOrders[nth % kOrders.size()]);
      for (const Activations mode : kUnrotatedModes) {
        BOOST_TEST(multiply_in_shares(context, Floats(m * 32, 127), packed, mode, nth) ==
                   repeated(expected, m));
      }
    }
  }
}

// An output that two shares wrote would be added twice.
BOOST_AUTO_TEST_CASE(no_output_is_written_twice) {
  const AnyWeights ones = weights_of("q8_0", 77, repeated(q8_block(1), 77)).prepack(Order::panel);
  for (std::size_t nth = 1; nth <= 64; ++nth) {
    for (const int m : {1, 67}) {
      const Floats x(m * 32, 1);
      Floats y(m * 70, 1);
      run_in_shares(contexts()[nth % contexts().size()],
                    quantjit::Matmul(x, ones.rows(7, 70), y, {.accumulate = true}), nth);
      BOOST_TEST(y == Floats(y.size(), 33));
    }
  }
}

BOOST_AUTO_TEST_CASE(one_workspace_serves_weights_of_its_own_format_only) {
  const Context& context = contexts().back();
  const Format format = Format::find("q4_0");
  const Floats x = gaussian(9 * 64, 3);
  const AnyWeights first = AnyWeights::random(format, Order::panel, {5, 64}, 1);
  const AnyWeights second = AnyWeights::random(format, Order::input_major, {20, 64}, 2);
  const AnyWeights foreign = AnyWeights::random(Format::find("q5_0"), Order::panel, {20, 64}, 3);
  Floats y(9 * 20);
  Bytes workspace(1 << 16);
  context.prepare({9, x, 0, first, {}, 0, Activations::i8}, workspace, 0, 1);
  Bytes moved = filled(8, 0) + workspace;
  context.compute({x, second, y, Activations::i8}, std::span(moved).subspan(8), 0, 1);
  BOOST_TEST(same_bits(y, multiply(context, x, second, Activations::i8)));
  BOOST_TEST(mentions(error_of([&] {
                        context.compute({x, foreign, y, Activations::i8}, workspace, 0, 1);
                      }),
                      "not prepared"));
  BOOST_TEST(mentions(error_of([&] {
                        context.compute({x, second, y}, workspace, 1, 1);
                      }),
                      "below nth"));
  BOOST_TEST(mentions(error_of([&] {
                        context.prepare({x, second, y}, std::span(workspace).first(9), 0, 1);
                      }),
                      "has 9 bytes"));
}

BOOST_AUTO_TEST_CASE(concurrent_first_calls_emit_one_kernel) {
  const Context context({.threads = 2});
  const AnyWeights ones = weights_of("q8_0", 20000, repeated(q8_block(1), 20000));
  std::latch start(16);
  std::atomic<int> right = 0;
  on_threads(16, [&](std::size_t /*ith*/) {
    start.arrive_and_wait();
    right +=
        multiply(context, Floats(32, 127), ones, Activations::i8) == Floats(20000, 4064) ? 1 : 0;
  });
  BOOST_TEST(right == 16);
  BOOST_TEST(context.info().kernels == (context.info().isa == QJ_ISA_SCALAR ? 0 : 1));
}

// The first task cannot end before all others have, so they must be taken from its thread.
BOOST_AUTO_TEST_CASE(other_threads_take_over_from_a_slow_one) {
  BOOST_TEST(holds_in_child([] {
    qj::ThreadPool pool(4);
    std::latch others(15);
    pool.run(16, [&](std::size_t task) { task == 0 ? others.wait() : others.count_down(); });
    return others.try_wait();
  }));
}

BOOST_AUTO_TEST_CASE(a_hosts_team_does_the_work_of_the_contexts_threads) {
  static int teams = 0;
  const auto run_team = [](void (*task)(void*), void* data, unsigned threads, unsigned /*flags*/) {
    ++teams;
    std::vector<std::jthread> helpers;
    for (unsigned i = 1; i < threads; ++i) helpers.emplace_back(task, data);
    task(data);
  };
  const AnyWeights w = AnyWeights::random(Format::find("q4_0"), Order::panel, {1024, 512}, 1);
  const Floats x = gaussian(4 * w.in(), 2);
  const Floats expected = multiply(Context({.threads = 1}), x, w, Activations::i8);
  BOOST_TEST(same_bits(
      multiply(Context({.threads = 3, .run_team = run_team}), x, w, Activations::i8), expected));
  BOOST_TEST(teams > 0);
  int calls = 0;
  const auto run_team_with = [](void* team, void (*task)(void*), void* data, unsigned /*threads*/) {
    ++*static_cast<int*>(team);
    task(data);
  };
  const Context lent({.threads = 3, .run_team_with = run_team_with, .team = &calls});
  BOOST_TEST(same_bits(multiply(lent, x, w, Activations::i8), expected));
  BOOST_TEST(calls > 0);
  BOOST_TEST(
      mentions(error_of([&] { Context({.run_team = run_team, .run_team_with = run_team_with}); }),
               "only one"));
  const Context idle({.threads = 3, .run_team = [](void (*)(void*), void*, unsigned, unsigned) {}});
  BOOST_TEST(
      mentions(error_of([&] { multiply(idle, x, w, Activations::i8); }), "before it had run"));
}

BOOST_AUTO_TEST_SUITE_END()
