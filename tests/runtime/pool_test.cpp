// Where a pool's threads run, and how its tasks reach them.
#include <dlfcn.h>

#include <atomic>
#include <csignal>
#include <latch>

#include "runtime/hosts/llama/numa.hpp"
#include "runtime/system/crew.hpp"
#include "runtime/system/thread_pool.hpp"
#include "support/helpers.hpp"

using namespace test;

namespace {

boost::test_tools::assertion_result has_two_cpus(boost::unit_test::test_unit_id /*unit*/) {
  boost::test_tools::assertion_result result = qj::affinity_cpus().size() >= 2;
  result.message() << "it needs two CPUs";
  return result;
}

// Each task waits for the others, so each runs on its own seat.
std::vector<qj::CpuList> cpus_by_seat(qj::ThreadPool& pool) {
  std::vector<qj::CpuList> cpus(pool.threads());
  std::latch all(static_cast<int>(cpus.size()));
  pool.run(cpus.size(), [&](std::size_t seat) {
    cpus[seat] = qj::affinity_cpus();
    all.arrive_and_wait();
  });
  return cpus;
}

}  // namespace

BOOST_AUTO_TEST_SUITE(pool)

BOOST_AUTO_TEST_CASE(only_the_caller_takes_signals) {
  qj::ThreadPool pool(3, {{}});
  std::atomic<int> takers = 0;
  std::latch all(3);
  pool.run(3, [&](std::size_t /*seat*/) {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    takers += 1 - sigismember(&blocked, SIGTERM);
    all.arrive_and_wait();
  });
  BOOST_TEST(takers == 1);
}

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

BOOST_AUTO_TEST_CASE(openmp_does_not_pin_a_later_pool,
                     *boost::unit_test::precondition(has_two_cpus)) {
  const qj::CpuList all = qj::affinity_cpus();
  const std::size_t threads = Context().info().threads;
  BOOST_TEST(holds_in_child([&] {
    const ScopedVariable bind("OMP_PROC_BIND", "true");
    const bool bound = dlopen("libgomp.so.1", RTLD_NOW) != nullptr && qj::affinity_cpus() != all;
    qj::ThreadPool pool(2, false);
    return bound && cpus_by_seat(pool)[1] == all && qj::ThreadPool(0).threads() == threads;
  }));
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

BOOST_AUTO_TEST_CASE(nodes_are_read_and_get_seats_by_their_cpus) {
  const TemporaryFolder root;
  const qj::CpuList cpus = {0, 1, 2, 3, 5, 8, 9, 10};
  BOOST_TEST((qj::cpus_by_node(cpus, root / "") == std::vector<qj::CpuList>{cpus}));
  const std::string folder = "sys/devices/system/node/";
  write_text(root / (folder + "online"), "0-2,7\n");
  write_text(root / (folder + "node0/cpulist"), "0-3,8-9\n");
  write_text(root / (folder + "node1/cpulist"), "\n");
  write_text(root / (folder + "node2/cpulist"), "4\n");
  write_text(root / (folder + "node7/cpulist"), "5-7,10\n");
  const std::vector<qj::CpuList> nodes = qj::cpus_by_node(cpus, root / "");
  BOOST_TEST((nodes == std::vector<qj::CpuList>{{0, 1, 2, 3, 8, 9}, {5, 10}}));
  BOOST_TEST((qj::nodes_of_seats(4, nodes) == std::vector<std::size_t>{0, 0, 0, 1}));
}

BOOST_AUTO_TEST_CASE(the_plug_in_follows_the_strategy_that_ggml_was_given) {
  const test::TemporaryFolder root;
  const std::filesystem::path folder = root / "sys/devices/system/node";
  for (const auto& [node, cpus] : {std::pair("node0", "0-1"), {"node1", "2-3"}}) {
    std::filesystem::create_directories(folder / node);
    test::write_text(folder / node / "cpulist", cpus);
  }
  test::write_text(folder / "online", "0-1");
  using Nodes = std::vector<qj::CpuList>;
  BOOST_TEST((quantjit::llama::nodes_for({0, 3}, root / "").empty()));
  BOOST_TEST((quantjit::llama::nodes_for({1, 3}, root / "") == Nodes{{0, 1}, {2, 3}}));
  BOOST_TEST((quantjit::llama::nodes_for({2, 3}, root / "") == Nodes{{2, 3}}));
  std::vector<int> shares(7);
  for (int thread = 0; thread < 7; ++thread)
    shares[thread] = quantjit::llama::share_of_thread(thread, 7, 3);
  BOOST_TEST(shares == (std::vector{0, 3, 5, 1, 4, 6, 2}));
}

// Two CPUs stand in for two nodes.
BOOST_AUTO_TEST_CASE(a_task_never_leaves_its_node, *boost::unit_test::precondition(has_two_cpus)) {
  const qj::CpuList all = qj::affinity_cpus();
  qj::ThreadPool pool(4, {{all[0]}, {all[1]}});
  const qj::Confinement at_its_seat(pool.callers_node());
  std::atomic<int> strays = 0;
  for (int run = 0; run < 20; ++run)
    pool.run(16, [&](std::size_t task) { strays += sched_getcpu() == all[task / 8] ? 0 : 1; });
  BOOST_TEST(strays == 0);
}

BOOST_AUTO_TEST_SUITE_END()
