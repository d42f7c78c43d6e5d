#pragma once

#include <xmmintrin.h>

namespace qj {

// Round to nearest, with subnormals and without traps, whatever the caller has set.
class FloatEnvironment {
 public:
  FloatEnvironment() {
    if (differs()) _mm_setcsr(kDefault);
  }
  FloatEnvironment(const FloatEnvironment&) = delete;
  FloatEnvironment& operator=(const FloatEnvironment&) = delete;
  ~FloatEnvironment() {
    if (differs()) _mm_setcsr(callers_);
  }

 private:
  static constexpr unsigned kDefault = 0x1F80;
  static constexpr unsigned kStatusFlags = 0x3F;

  bool differs() const { return (callers_ & ~kStatusFlags) != kDefault; }

  unsigned callers_ = _mm_getcsr();
};

}  // namespace qj
