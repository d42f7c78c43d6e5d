#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "io/settings.hpp"

namespace jitbench {

inline constexpr const char* kEngine = "quantjit";
// The same without its tuning profile.
inline constexpr const char* kDefaultsEngine = "quantjit-defaults";

// How one contender computes its product.
struct Method {
  std::string engine;
  std::string version;
  std::string order;
  std::string isa;
  std::string activations;
  std::string kernel;
  std::uint64_t weight_bytes = 0;  // of one copy
  std::uint64_t copies = 0;
  std::optional<double> first_use_ms;
  Activations served = Activations::f32;  // by quantjit's kernel
};

struct Result {
  Method method;
  std::string format;
  std::uint64_t n = 0;
  std::uint64_t k = 0;
  std::uint64_t m = 0;
  std::uint64_t threads = 0;
  double seconds = 0;                  // a call; the median of the rounds
  std::optional<double> vs_best_peer;  // above 1 is faster
  std::optional<double> vs_defaults;
  std::optional<double> difference;  // of a peer's output from quantjit's, as relative RMS

  bool is_ours() const { return method.engine == kEngine; }
  bool is_defaults() const { return method.engine == kDefaultsEngine; }
  double gflops() const { return 2e-9 * n * k * m / seconds; }
  double weight_gb_per_second() const { return 1e-9 * method.weight_bytes / seconds; }
};

void print_result_table(const std::vector<Result>& results);
void print_result_json(const std::vector<Result>& results);

}  // namespace jitbench
