// The commands that can write a report.
#pragma once

#include "commands/commands.hpp"

namespace jitbench {

struct ReportedBenchOptions : BenchOptions {
  std::filesystem::path report;  // empty for none
};
void run(const ReportedBenchOptions& options);

struct TuneOptions {
  ModelSource model;
  std::vector<std::string> formats;  // none means the model's, or some common ones
  std::vector<Order> orders{Order::panel};
  std::vector<Activations> modes{Activations::i8, Activations::f32};
  quantjit::ContextOptions context;
  int budget_seconds = 120;
  std::filesystem::path profile = "quantjit-profile.toml";
  std::vector<std::filesystem::path> peers;
  std::filesystem::path report;  // empty for none
};
void run(const TuneOptions& options);

}  // namespace jitbench
