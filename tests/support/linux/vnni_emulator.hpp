#pragma once

#include <csignal>
#include <cstdint>

namespace test {

// While it lives, a vpdpbusd that the CPU rejects is computed in the SIGILL handler.
class VnniEmulator {
 public:
  VnniEmulator();
  VnniEmulator(const VnniEmulator&) = delete;
  VnniEmulator& operator=(const VnniEmulator&) = delete;
  ~VnniEmulator();

  static std::uint64_t instructions();

 private:
  struct sigaction previous_ = {};
};

}  // namespace test
