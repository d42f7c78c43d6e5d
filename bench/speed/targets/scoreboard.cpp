#include "speed/targets/scoreboard.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <utility>

#include "io/terminal.hpp"

namespace jitbench {
namespace {

struct Target {
  std::string label;
  Figure figure;
  std::uint64_t m;
  // "core" for the mean of the core formats, "each" for the worst format, or one format's name.
  std::string_view formats;
  double bound;
  const char* unit = "x";
};

std::vector<Target> targets() {
  constexpr std::uint64_t kBatch = kPrefillBatch;
  std::vector<Target> all = {
      {"i8 over the peers", Figure::over_peers, 1, "core", 1.6},
      {"i8 over the peers", Figure::over_peers, 1, "each", 1.0},
      {"i8 of the read bandwidth", Figure::of_read_bandwidth, 1, "core", 0.85},
      {"i8 over the peers", Figure::over_peers, kBatch, "core", 1.8},
      {"i8 over the peers", Figure::over_peers, kBatch, "q4_0", 2.0},
      {"i8 over the peers", Figure::over_peers, kBatch, "q4_k", 2.0},
      {"i8 over the peers", Figure::over_peers, kBatch, "each", 1.2}};
  for (const std::uint64_t m : kSmallBatches)
    all.push_back({"i8 over the peers", Figure::over_peers, m, "core", 1.5});
  all.insert(
      all.end(),
      {{"time a row, over that at twice the M", Figure::row_time_over_next_batch, 0, "each", 1.0},
       {"f32 over the peers' int8", Figure::exact_over_peers, 1, "core", 1.1},
       {"f32 of the FMA peak", Figure::exact_of_fma_peak, kBatch, "each", 0.8},
       {"row-major over the peers without repacking", Figure::row_major_over_plain_peers, 1, "core",
        1.2},
       {"input-major over the peers without repacking", Figure::input_major_over_plain_peers, 1,
        "core", 1.2},
       {"row-major of panel", Figure::row_major_of_panel, kBatch, "core", 0.85},
       {"input-major of panel", Figure::input_major_of_panel, kBatch, "core", 0.85},
       {"AVX2 over ggml built for AVX2", Figure::avx2_over_avx2_ggml, 1, "core", 1.2},
       {"AVX2 over ggml built for AVX2", Figure::avx2_over_avx2_ggml, kBatch, "core", 1.2},
       {"small matrices in cache, over the peers", Figure::in_cache_over_peers, 1, "core", 1.5},
       {"a warm call on 16 x 32 weights", Figure::call_nanoseconds, 1, "each", 200, " ns"},
       {"turbo3 of q3_k", Figure::rotated_of_unrotated, 1, "turbo3", 0.8},
       {"turbo3 of q3_k", Figure::rotated_of_unrotated, kBatch, "turbo3", 0.8},
       {"prepack", Figure::prepack_gb_per_second, 0, "each", 1, " GB/s"}});
  return all;
}

std::vector<std::string> formats_in(const std::vector<Sample>& samples) {
  std::vector<std::string> formats;
  for (const Sample& sample : samples) {
    if (std::ranges::count(formats, sample.format) == 0) formats.push_back(sample.format);
  }
  return formats;
}

void print_target(const std::vector<Sample>& samples, const Target& target) {
  const bool lower_is_better = target.figure == Figure::call_nanoseconds;
  const auto worse = [&](double a, double b) { return lower_is_better ? a > b : a < b; };
  std::string formats = target.formats == "core" ? "core mean" : std::string(target.formats);
  std::optional<double> value = mean_of(samples, target.figure, target.m, target.formats);
  for (const std::string& format :
       target.formats == "each" ? formats_in(samples) : std::vector<std::string>()) {
    const std::optional<double> mean = mean_of(samples, target.figure, target.m, format);
    if (!mean || (value && !worse(*mean, *value))) continue;
    value = mean;
    formats = "worst: " + format;
  }
  const auto text = [&](double number) {
    return fmt::format("{:.{}f}{}", number, lower_is_better ? 0 : 2, target.unit);
  };
  print_line(fmt::format("| {} | {} | {} | {} | {} | {} |", target.label,
                         target.m != 0 ? std::to_string(target.m) : "", formats, text(target.bound),
                         value ? text(*value) : "not measured",
                         !value                        ? ""
                         : worse(*value, target.bound) ? "missed"
                                                       : "met"));
}

}  // namespace

void print_targets(const std::vector<Sample>& samples) {
  print_line("| Speed | M | Formats | Target | Measured | |");
  print_line("|---|--:|---|--:|--:|---|");
  for (const Target& target : targets()) print_target(samples, target);
}

void print_formats(const std::vector<Sample>& samples) {
  print_line(
      "| Format | over ggml, M = 1 | M = 512 | over the peers, M = 1 | M = 512 | f32 of the FMA "
      "peak | prepack GB/s |");
  print_line("|---|--:|--:|--:|--:|--:|--:|");
  const std::array<std::pair<Figure, std::uint64_t>, 6> columns = {
      {{Figure::over_ggml, 1},
       {Figure::over_ggml, kPrefillBatch},
       {Figure::over_peers, 1},
       {Figure::over_peers, kPrefillBatch},
       {Figure::exact_of_fma_peak, kPrefillBatch},
       {Figure::prepack_gb_per_second, 0}}};
  for (const std::string& format : formats_in(samples)) {
    std::string line = "| " + format + " |";
    for (const auto& [figure, m] : columns) {
      const std::optional<double> mean = mean_of(samples, figure, m, format);
      line += mean ? fmt::format(" {:.2f} |", *mean) : " |";
    }
    print_line(line);
  }
}

}  // namespace jitbench
