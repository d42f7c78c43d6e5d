// The first-use check of RowKernels.
#include <algorithm>
#include <vector>

#include "dispatch/check/tolerance.hpp"
#include "dispatch/kernels/table.hpp"
#include "formats/error.hpp"
#include "formats/reference/sample.hpp"
#include "runtime/simd/row_kernels.hpp"

namespace qj {
namespace {

// Whole vectors and a part of one, for every ISA.
constexpr std::int64_t kSampleCount = 86;

class RowCheck {
 public:
  RowCheck(const RowKernels& kernels, float largest) : kernels_(kernels), x(kFloats) {
    Random random(1);
    for (float& value : x) value = random.uniform(-largest, largest);
  }

  // run(kernels, y) starts from the same y each time, so a stray write shows too.
  template <class Run>
  void compare(const char* name, const Run& run) const {
    std::vector<float> actual(x.rbegin(), x.rend());
    std::vector<float> expected = actual;
    run(kernels_, actual.data());
    run(kReferenceRows, expected.data());
    for (std::size_t i = 0; i < kFloats; ++i) {
      if (rounding_error(actual[i], expected[i], 1 + std::abs(expected[i])) <= kTolerance) continue;
      fail(Fault::internal, "it failed the cross-check: value {} of `{}` is {}, but should be {}",
           i, name, actual[i], expected[i]);
    }
  }

 private:
  static constexpr std::size_t kFloats = 7 * kSampleCount;
  const RowKernels& kernels_;

 public:
  std::vector<float> x;
};

void check_recurrences(const RowKernels& checked) {
  const RowCheck check(checked, 0.6F);
  const float* x = check.x.data();
  const auto block = [&](float* y, int rows, int width) {
    return BlockOfState{y, y, rows, width, 6, {x, 27}, {y + 400, 27}};
  };
  for (int form = 0; form < 3; ++form) {
    const auto call = [&](float* y) {
      return Recurrence{block(y, 12, 32), {x + 5, 32}, {x + 9, 33}, {x + 40, 35}, {x, 1}, x + 1,
                        form > 0,         form > 1,    0.75F};
    };
    check.compare("delta_rule",
                  [&](const RowKernels& kernels, float* y) { kernels.delta_rule(call(y)); });
    check.compare("scan", [&](const RowKernels& kernels, float* y) { kernels.scan(call(y)); });
    check.compare("convolve", [&](const RowKernels& kernels, float* y) {
      kernels.convolve({block(y, 27, form + 1), x + 3, form > 0 ? x : nullptr, form > 1});
    });
  }
}

void check_rows(Isa isa) {
  const RowCheck check(unchecked_row_kernels(isa), 4);
  const float* x = check.x.data();
  for (const FloatType type : {FloatType::f32, FloatType::f16, FloatType::bf16}) {
    check.compare("narrow and widen", [&](const RowKernels& kernels, float* y) {
      std::array<float, kSampleCount> room{};
      auto* narrowed = reinterpret_cast<std::byte*>(room.data());
      kernels.narrow(x, type, narrowed, kSampleCount);
      kernels.widen(type, narrowed, y, kSampleCount);
    });
  }
  check.compare("collect", [&](const RowKernels& kernels, float* y) {
    kernels.collect({x, 32, 3, 112}, 5, y);
  });
  check.compare("transpose",
                [&](const RowKernels& kernels, float* y) { kernels.transpose(x, 16, 24, y); });
  for (int form = 0; form < 8; ++form) {
    check.compare("combine", [&](const RowKernels& kernels, float* y) {
      kernels.combine(static_cast<Arithmetic>(form / 2), y, x, form % 2, y, kSampleCount);
    });
  }
  for (int kind = 0; kind <= Function::cos; ++kind) {
    check.compare("apply", [&](const RowKernels& kernels, float* y) {
      kernels.apply({static_cast<Function::Kind>(kind), 0.75F, 2}, x, y, kSampleCount);
    });
  }
  for (int how = 0; how <= static_cast<int>(Normalization::softmax); ++how) {
    check.compare("normalize", [&](const RowKernels& kernels, float* y) {
      kernels.normalize(static_cast<Normalization>(how), 0.75F, x, y, kSampleCount);
    });
  }
  check.compare(
      "sum", [&](const RowKernels& kernels, float* y) { *y = kernels.sum(x, kSampleCount) / 16; });
  for (const bool by_halves : {false, true}) {
    check.compare("rotate", [&](const RowKernels& kernels, float* y) {
      kernels.rotate(by_halves, y, x, x + kSampleCount, y, kSampleCount / 2);
    });
  }
  check_recurrences(unchecked_row_kernels(isa));
}

}  // namespace

const RowKernels& checked_row_kernels(KernelTable& table) {
  static constexpr CompiledCheck kCheck = {"rows", check_rows};
  return unchecked_row_kernels(table.checked(kCheck));
}

}  // namespace qj
