// What needs Linux's own means: cgroups, signals, forks, rlimits, seccomp and perf.
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <fstream>
#include <latch>
#include <thread>

#include "runtime/hosts/llama/numa.hpp"
#include "runtime/system/crew.hpp"
#include "support/blocks.hpp"
#include "support/seats.hpp"
#include "support/zero_pages.hpp"

using namespace test;

namespace {

int cpus_with(std::initializer_list<std::pair<const char*, std::string>> files) {
  const TemporaryFolder root;
  for (const auto& [name, text] : files) write_text(root / name, text);
  return qj::cpus_within_quotas(16, root / "");
}

bool forbid_executable_pages() {
  std::array<sock_filter, 6> filter = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program = {filter.size(), filter.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

int running_threads() {
  int running = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string status;
    std::getline(std::ifstream(task.path() / "stat"), status);
    running += status.find(") R ") != std::string::npos ? 1 : 0;
  }
  return running;
}

// Lets this process map only so many more bytes.
void limit_address_space(std::uint64_t more) {
  std::uint64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlimit limit = {pages * 4096 + more, RLIM_INFINITY};
  setrlimit(RLIMIT_AS, &limit);
}

}  // namespace

BOOST_AUTO_TEST_SUITE(on_linux)

BOOST_AUTO_TEST_CASE(quotas_and_affinity_limit_the_default_threads) {
  BOOST_TEST(cpus_with({}) == 16);
  const char* const groups = "proc/self/cgroup";
  BOOST_TEST(cpus_with({{groups, "0::/a/b\n"}, {"sys/fs/cgroup/a/b/cpu.max", "max 100000"}}) == 16);
  BOOST_TEST(cpus_with({{groups, "0::/\n"}, {"sys/fs/cgroup/cpu.max", "200000 100000"}}) == 2);
  BOOST_TEST(cpus_with({{groups, "0::/a/b\n"}, {"sys/fs/cgroup/a/cpu.max", "50000 100000"}}) == 1);
  BOOST_TEST(cpus_with({{groups, "4:memory:/\n3:cpu,cpuacct:/a\n"},
                        {"sys/fs/cgroup/cpu,cpuacct/a/cpu.cfs_quota_us", "100000"},
                        {"sys/fs/cgroup/cpu,cpuacct/a/cpu.cfs_period_us", "100000"}}) == 1);
  BOOST_TEST(holds_in_child([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    return sched_setaffinity(0, sizeof one, &one) == 0 && Context().info().threads == 1;
  }));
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

BOOST_AUTO_TEST_CASE(the_pool_sleeps_when_idle_and_works_after_a_fork) {
  const Context context({.threads = 2});
  const AnyWeights weights =
      AnyWeights::random(Format::find("q4_0"), Order::panel, {1024, 1024}, 4);
  const Floats x = gaussian(1024, 4);
  const Floats expected = multiply(context, x, weights, Activations::f32);
  for (int naps = 0; naps < 600 && running_threads() > 1; ++naps) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  BOOST_TEST(running_threads() == 1);
  BOOST_TEST(holds_in_child(
      [&] { return same_bits(multiply(context, x, weights, Activations::f32), expected); }));
}

BOOST_AUTO_TEST_CASE(work_goes_on_without_the_threads_that_the_system_refuses,
                     *boost::unit_test::precondition(unsanitized)) {
  BOOST_TEST(holds_in_child([] {
    qj::ThreadPool pool(1000);
    std::size_t reported = 0;
    pool.on_refusal = [&](std::size_t left) { reported = left; };
    limit_address_space(1 << 20);
    std::atomic<int> done = 0;
    pool.run(50, [&](std::size_t /*task*/) { ++done; });
    return done == 50 && pool.threads() < 1000 && reported == pool.threads();
  }));
}

// As small as musl's default. A first call also emits and cross-checks.
BOOST_AUTO_TEST_CASE(a_stack_of_128_kib_is_enough, *boost::unit_test::precondition(unsanitized)) {
  BOOST_TEST(holds_in_child([] {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    pthread_setattr_default_np(&small);
    const Context context({.threads = 1});
    const std::jthread caller([&] {
      for (const std::string& name : Format::names()) {
        for (const Order order : kOrders) {
          const AnyWeights weights = AnyWeights::random(Format::find(name), order, {17, 256}, 1);
          for (const Activations mode : kModes) {
            for (const int m : {6, 24}) multiply(context, Floats(m * 256), weights, mode);
          }
        }
      }
    });
    return true;
  }));
}

BOOST_AUTO_TEST_CASE(multiplying_in_place_allocates_nothing_of_the_weights_size) {
  const Format format = Format::find("q4_k");
  const quantjit::Shape shape = {contexts().size() > 1 ? 116512U : 2800U, 4096};  // 256 MiB
  const ZeroPages<const std::byte> pages(format.packed_size(Order::row_major, shape));
  const std::span bytes = pages.values();
  const Floats x(kBatched * 4096, 1);
  BOOST_TEST(holds_in_child([&] {
    Floats y(kBatched * shape.out);
    limit_address_space(bytes.size() / 4);
    for (const Order order : {Order::row_major, Order::input_major}) {
      for (const std::size_t m : {1, kBatched}) {
        contexts().back().matmulWT(std::span(x).first(m * 4096),
                                   AnyWeights(format, order, shape, bytes),
                                   std::span(y).first(m * shape.out));
      }
    }
    const AnyWeights weights(format, Order::row_major, shape, bytes);
    return error_of([&] { weights.prepack(Order::panel); }).starts_with("cannot allocate");
  }));
}

BOOST_AUTO_TEST_CASE(without_executable_pages_the_interpreter_serves_and_says_so,
                     *boost::unit_test::precondition(has_avx2)) {
  const AnyWeights ones = weights_of("q8_0", 1, q8_block(1));
  BOOST_TEST(holds_in_child([&] {
    std::string log;
    const Context context({.threads = 1, .log = [&](std::string_view line) { log += line; }});
    const char* const cause = "refuses executable pages";
    return forbid_executable_pages() &&
           multiply(context, Floats(32, 127), ones, Activations::f32)[0] == 4064 &&
           context.kernel(ones, 1).isa == QJ_ISA_SCALAR &&
           mentions(context.kernel(ones, 1).reason, cause) &&
           mentions(context.info().fallback, cause) && mentions(log, cause);
  }));
}

BOOST_AUTO_TEST_CASE(a_context_made_without_executable_pages_tries_no_kernel,
                     *boost::unit_test::precondition(has_avx2)) {
  const AnyWeights ones = weights_of("q8_0", 1, q8_block(1));
  BOOST_TEST(holds_in_child([&] {
    if (!forbid_executable_pages()) return false;
    int lines = 0;
    const Context context({.threads = 1, .log = [&](std::string_view) { ++lines; }});
    return context.info().isa == QJ_ISA_SCALAR &&
           multiply(context, Floats(32, 127), ones, Activations::f32)[0] == 4064 && lines == 1 &&
           mentions(context.info().fallback, "MemoryDenyWriteExecute");
  }));
}

BOOST_AUTO_TEST_CASE(the_perf_map_is_written_only_on_request,
                     *boost::unit_test::precondition(has_avx2)) {
  const std::string path = "/tmp/perf-" + std::to_string(getpid()) + ".map";
  const AnyWeights ones = weights_of("q8_0", 1, q8_block(1));
  std::filesystem::remove(path);
  Context().kernel(ones, 1);
  BOOST_TEST(!std::filesystem::exists(path));

  const ScopedVariable request("QUANTJIT_PERF_MAP", "1");
  const Context context;
  const std::string name = context.kernel(ones, 1).name;
  std::uintptr_t address = 0;
  std::size_t size = 0;
  std::string symbol;
  std::ifstream(path) >> std::hex >> address >> size >> symbol;
  BOOST_TEST((address != 0 && size != 0));
  BOOST_TEST(symbol == "quantjit." + name);
  std::filesystem::remove(path);
}

BOOST_AUTO_TEST_SUITE_END()
