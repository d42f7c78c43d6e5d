// A model's speed in llama-bench: with the plug-in, without it, and in a peer.
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>

#include "cli/commands/commands.hpp"
#include "io/output_file.hpp"
#include "io/table.hpp"
#include "io/terminal.hpp"
#include "overview/workload.hpp"
#include "speed/llama/rounds.hpp"
#include "speed/report/charts.hpp"
#include "speed/report/markup.hpp"
#include "speed/timing/limits.hpp"

namespace jitbench {
namespace {

struct Standing {
  double tokens_a_second;
  double our_speedup;
  std::string setting;
};

// Of one test. Sides without a result are missing.
struct Standings {
  LlamaTest test;
  std::map<Side, Standing> sides;
  std::optional<double> over_best;  // only against two
};

struct Comparison {
  LlamaWorkload workload;
  double gigabytes_a_token = 0;
  double read_gb_per_second = 0;
  std::vector<Standings> tests;

  double share_of_memory(const Standing& generation) const {
    return generation.tokens_a_second * gigabytes_a_token / read_gb_per_second;
  }
};

Standings standings_in(const Rounds& rounds, std::size_t test) {
  Standings standings{.test = kLlamaTests[test]};
  auto& sides = standings.sides;
  const Timing& ours = rounds.fastest(Side::quantjit, test)->timings[test];
  for (const Side side : kAllSides) {
    if (const Runner* runner = rounds.fastest(side, test)) {
      const Timing& timing = runner->timings[test];
      sides[side] = {1 / timing.median_seconds(), ours.speedup_over(timing),
                     fmt::to_string(fmt::join(runner->setting, " "))};
    }
  }
  if (sides.contains(Side::peer))
    standings.over_best = std::min(sides[Side::stock].our_speedup, sides[Side::peer].our_speedup);
  return standings;
}

void print_comparison(const Comparison& comparison) {
  const LlamaWorkload& workload = comparison.workload;
  print_line(fmt::format("Tokens/s of {}: threads {}, depth {}, cache {}", workload.model.string(),
                         workload.threads, workload.depth, workload.cache));
  std::vector<Row> rows;
  std::vector<std::string> shares;
  for (const auto& [test, sides, over_best] : comparison.tests) {
    Row& row = rows.emplace_back(Row{test.name});
    for (const Side side : kAllSides) {
      const auto found = sides.find(side);
      if (found == sides.end()) {
        row.insert(row.end(), 3, "");
        continue;
      }
      const Standing& standing = found->second;
      row.push_back(fmt::format("{:.1f}", standing.tokens_a_second));
      if (side != Side::quantjit)
        row.insert(row.end(), {standing.setting, fmt::format("{:.2f}x", standing.our_speedup)});
      if (test.generates) {
        shares.push_back(
            fmt::format("{} {:.0f}%", name_of(side), 100 * comparison.share_of_memory(standing)));
      }
    }
    row.push_back(over_best ? fmt::format("{:.2f}x", *over_best) : "");
  }
  print_line();
  print_table({{"test"},
               {"quantjit", true},
               {"stock", true},
               {"at"},
               {"over stock", true},
               {"peer", true},
               {"at"},
               {"over peer", true},
               {"over best", true}},
              rows);
  print_line();
  print_line(fmt::format(
      "Generation reads {:.3g} GB of weights a token. Of the memory's {:.1f} GB/s: {}",
      comparison.gigabytes_a_token, comparison.read_gb_per_second, fmt::join(shares, ", ")));
}

void print_comparison_json(const Comparison& comparison) {
  using Json = nlohmann::ordered_json;
  const LlamaWorkload& workload = comparison.workload;
  Json all = {{"model", workload.model.string()},
              {"threads", workload.threads},
              {"depth", workload.depth},
              {"cache", workload.cache},
              {"gb_per_token", comparison.gigabytes_a_token},
              {"memory_gb_per_second", comparison.read_gb_per_second}};
  for (const auto& [test, sides, over_best] : comparison.tests) {
    Json& entry = all["tests"][test.name];
    for (const auto& [side, standing] : sides) {
      Json own = {{"tokens_per_second", standing.tokens_a_second}, {"setting", standing.setting}};
      if (test.generates) own["share_of_memory"] = comparison.share_of_memory(standing);
      entry[name_of(side)] = own;
      if (side != Side::quantjit) entry["over_" + name_of(side)] = standing.our_speedup;
    }
    if (over_best) entry["over_best"] = *over_best;
  }
  constexpr bool kAsciiOnly = true;
  print_text(all.dump(2, ' ', kAsciiOnly, Json::error_handler_t::replace) + '\n');
}

BarGroup bars_of(std::string title, const Standings& standings) {
  constexpr std::array kColours{kOurColour, kDefaultsColour, kPeerColour};
  BarGroup group = {.title = std::move(title)};
  for (const auto& [side, standing] : standings.sides) {
    group.bars.push_back({name_of(side), standing.tokens_a_second,
                          fmt::format("{:.1f} tokens/s", standing.tokens_a_second),
                          kColours.at(static_cast<std::size_t>(side))});
  }
  return group;
}

// All tests of one model, or the first test of several.
std::string chart_of(const std::vector<Comparison>& comparisons) {
  std::vector<BarGroup> groups;
  for (const Comparison& comparison : comparisons) {
    for (const Standings& standings : comparison.tests) {
      const std::string model = comparison.workload.model.stem().string();
      groups.push_back(bars_of(fmt::format("{}, {}", model, standings.test.name), standings));
      if (comparisons.size() > 1) break;
    }
  }
  return bar_chart(groups);
}

Rounds enter_programs(const CompareOptions& options, const LlamaWorkload& workload) {
  const LlamaBench stock(options.llama_bench, workload, options.arguments);
  Rounds rounds;
  rounds.enter(Side::quantjit, stock.with_plugin());
  rounds.enter(Side::stock, stock);
  if (!options.peer.empty())
    rounds.enter(Side::peer, LlamaBench(options.peer, workload, options.peer_arguments));
  return rounds;
}

void measure(const CompareOptions& options, const qj_context_info& info, Comparison& comparison) {
  Rounds rounds = enter_programs(options, comparison.workload);
  const auto read_speed = [&] {
    return measure_limits(static_cast<Isa>(info.isa), info.threads).read_gb_per_second;
  };
  const double at_first = read_speed();
  rounds.run(options.rounds);
  comparison.read_gb_per_second = std::max(at_first, read_speed());  // one moment may be busy
  for (std::size_t test = 0; test < kLlamaTests.size(); ++test) {
    if (rounds.fastest(Side::quantjit, test) != nullptr)
      comparison.tests.push_back(standings_in(rounds, test));
  }
}

}  // namespace

void run(const CompareOptions& options) {
  const qj_context_info info = Context({.threads = options.workload.threads}).info();
  std::vector<Comparison> comparisons;
  std::vector<std::filesystem::path> inputs;
  for (const std::filesystem::path& path : options.models) {
    if (is_checkpoint(path)) fail("llama-bench needs a GGUF file, not a checkpoint");
    const ModelSource model{.path = path};
    Comparison& comparison = comparisons.emplace_back(
        Comparison{.workload = options.workload, .gigabytes_a_token = gigabytes_a_token(model)});
    comparison.workload.model = path;
    comparison.workload.threads = info.threads;
    std::ranges::copy(input_files(model), std::back_inserter(inputs));
  }
  std::optional<OutputFile> chart;
  if (!options.chart.empty()) chart.emplace(options.chart, inputs);

  for (Comparison& comparison : comparisons) {
    measure(options, info, comparison);
    if (&comparison != &comparisons.front()) print_line();
    (options.json ? print_comparison_json : print_comparison)(comparison);
  }
  if (chart) {
    chart->write(chart_of(comparisons));
    chart->commit();
  }
}

}  // namespace jitbench
