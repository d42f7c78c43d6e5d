#pragma once

#include <latch>
#include <vector>

#include "runtime/system/thread_pool.hpp"
#include "support/helpers.hpp"

namespace test {

inline boost::test_tools::assertion_result has_two_cpus(boost::unit_test::test_unit_id /*unit*/) {
  boost::test_tools::assertion_result result = qj::affinity_cpus().size() >= 2;
  result.message() << "it needs two CPUs";
  return result;
}

// Each task waits for the others, so each runs on its own seat.
inline std::vector<qj::CpuList> cpus_by_seat(qj::ThreadPool& pool) {
  std::vector<qj::CpuList> cpus(pool.threads());
  std::latch all(static_cast<int>(cpus.size()));
  pool.run(cpus.size(), [&](std::size_t seat) {
    cpus[seat] = qj::affinity_cpus();
    all.arrive_and_wait();
  });
  return cpus;
}

}  // namespace test
