// Where a pool's threads run, and how its tasks reach them.
#include <atomic>

#include "runtime/system/thread_pool.hpp"
#include "support/helpers.hpp"
#include "support/seats.hpp"

using namespace test;

BOOST_AUTO_TEST_SUITE(pool)

BOOST_AUTO_TEST_CASE(every_task_runs_once_in_every_run) {
  qj::ThreadPool pool(13, {{}, {}, {}});
  for (std::size_t run = 0; run < 600; ++run) {
    std::vector<int> runs(run % 60);
    pool.run(runs.size(), [&](std::size_t task) { ++runs[task]; });
    BOOST_TEST_REQUIRE(std::ranges::count(runs, 1) == runs.size());
  }
}

BOOST_AUTO_TEST_CASE(a_failure_reaches_the_caller_and_spares_the_next_run) {
  qj::ThreadPool pool(3);
  const auto run = [&](std::size_t failing) {
    return error_of([&] {
      pool.run(9, [&](std::size_t task) {
        if (task == failing) throw std::runtime_error("failed");
      });
    });
  };
  BOOST_TEST(run(7) == "failed");
  BOOST_TEST(run(9) == "no error");
}

BOOST_AUTO_TEST_CASE(helpers_do_not_inherit_the_pin_of_their_first_caller,
                     *boost::unit_test::precondition(has_two_cpus)) {
  const qj::CpuList all = qj::affinity_cpus();
  qj::ThreadPool pool(2, false);
  const qj::Confinement pinned({all[0]});
  BOOST_TEST((cpus_by_seat(pool) == std::vector<qj::CpuList>{{all[0]}, all}));
}

BOOST_AUTO_TEST_CASE(a_default_of_one_thread_is_explained,
                     *boost::unit_test::precondition(has_two_cpus)) {
  const qj::Confinement pinned({qj::affinity_cpus()[0]});
  std::string log;
  const Context context({.log = [&](std::string_view line) { log += line; }});
  BOOST_TEST(context.info().threads == 1);
  BOOST_TEST(mentions(context.info().threads_reason, "may use 1 of"));
  BOOST_TEST(mentions(log, context.info().threads_reason));
}

// Two CPUs stand in for two nodes.
BOOST_AUTO_TEST_CASE(a_task_never_leaves_its_node, *boost::unit_test::precondition(has_two_cpus)) {
  const qj::CpuList all = qj::affinity_cpus();
  qj::ThreadPool pool(4, {{all[0]}, {all[1]}});
  const qj::Confinement at_its_seat(pool.callers_node());
  std::atomic<int> strays = 0;
  for (int run = 0; run < 20; ++run)
    pool.run(16, [&](std::size_t task) { strays += qj::current_cpu() == all[task / 8] ? 0 : 1; });
  BOOST_TEST(strays == 0);
}

BOOST_AUTO_TEST_SUITE_END()
