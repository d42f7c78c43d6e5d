#pragma once

#include "jit/lower/amx_kernel.hpp"

namespace qj {

// The calling thread's use of AMX's tiles. ggml and oneDNN configure them once for a thread and
// rely on that, so it leaves the configuration as it found it. Without a call of `use` it does
// nothing.
class AmxSession {
 public:
  AmxSession() = default;
  AmxSession(const AmxSession&) = delete;
  AmxSession& operator=(const AmxSession&) = delete;
  ~AmxSession() {
    if (loaded_ == nullptr) return;
    if (callers_.palette != 0) {
      load(callers_);
    } else {
      asm volatile("tilerelease" ::: "memory");
    }
  }

  // Loading is slow, so it is skipped if `config` is the same object as before.
  void use(const AmxConfig& config) {
    if (loaded_ == &config) return;
    if (loaded_ == nullptr) asm volatile("sttilecfg %0" : "=m"(callers_));
    load(config);
    loaded_ = &config;
  }

 private:
  // GCC's intrinsic tells the compiler of only the first 8 bytes.
  static void load(const AmxConfig& config) {
    asm volatile("ldtilecfg %0" : : "m"(config) : "memory");
  }

  AmxConfig callers_;
  const AmxConfig* loaded_ = nullptr;
};

}  // namespace qj
