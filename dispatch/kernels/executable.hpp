#pragma once

#include <cstdint>
#include <span>

#include <memory>
#include "jit/x86/assembler.hpp"

namespace qj {

inline constexpr const char* kNoExecutablePages =
    "the system refuses executable pages; set systemd's MemoryDenyWriteExecute=no, or allow "
    "SELinux's execmem";

bool allows_executable_pages();

// Machine code in pages of its own, which are filled first and only then made executable.
class Executable {
 public:
  explicit Executable(const MachineCode& code);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  void operator()(const KernelArgs& args) const { function()(&args); }
  KernelFunction function() const {
    return reinterpret_cast<KernelFunction>(pages_.get() + entry_);
  }
  std::span<const std::uint8_t> instructions() const {
    return {pages_.get() + entry_, size_ - entry_};
  }

 private:
  std::shared_ptr<std::uint8_t> pages_;
  std::size_t size_;
  std::size_t entry_;
};

}  // namespace qj
