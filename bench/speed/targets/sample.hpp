#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace jitbench {

inline constexpr std::array<std::string_view, 8> kCoreFormats = {"q4_0", "q5_0", "q5_1", "q8_0",
                                                                 "q4_k", "q5_k", "q6_k", "iq4_xs"};
inline constexpr std::array<std::uint64_t, 5> kSmallBatches = {2, 4, 8, 16, 32};
inline constexpr std::uint64_t kPrefillBatch = 512;

// Unless its name says otherwise, a figure is for i8 on panels, and is a ratio of speeds.
enum class Figure {
  over_peers,
  over_ggml,
  of_read_bandwidth,
  exact_over_peers,
  exact_of_fma_peak,
  row_major_over_plain_peers,
  input_major_over_plain_peers,
  row_major_of_panel,
  input_major_of_panel,
  avx2_over_avx2_ggml,
  in_cache_over_peers,
  rotated_of_unrotated,
  row_time_over_next_batch,  // the least, over all steps to a larger batch
  call_nanoseconds,
  prepack_gb_per_second
};

struct Sample {
  Figure figure;
  std::string format;
  std::uint64_t m;
  double value;
};

// The geometric mean for one format, or for "core".
std::optional<double> mean_of(const std::vector<Sample>& samples, Figure figure, std::uint64_t m,
                              std::string_view format);

}  // namespace jitbench
