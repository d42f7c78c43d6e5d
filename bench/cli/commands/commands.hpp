// The commands of jitbench, each a function of its options. They throw on failure.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "io/model.hpp"
#include "io/settings.hpp"
#include "io/weight_source.hpp"
#include "speed/attention/workload.hpp"
#include "speed/llama/llama_bench.hpp"

namespace jitbench {

struct OverviewOptions {
  ModelSource model;
  quantjit::ContextOptions context;
  bool details = false;
};
void run(const OverviewOptions& options);

struct VerifyOptions {
  ModelSource model;
  std::vector<std::string> formats;  // none means all
  quantjit::ContextOptions context;  // Isa::best means every ISA up to the best
};
void run(const VerifyOptions& options);

struct QuantizeOptions {
  ModelSource source;  // or a .npy file
  std::string format;
  Order order = Order::row_major;
  std::filesystem::path out;
  std::uint64_t threads = 0;
  // For a model.
  std::vector<std::string> patterns;
  std::string fallback;
  std::filesystem::path importance;
  bool is_pure = false;
  bool is_dry_run = false;
};
void run(const QuantizeOptions& options);
void quantize_model(const QuantizeOptions& options);

struct DequantOptions {
  WeightSource weights;
  std::filesystem::path out;
};
void run(const DequantOptions& options);

struct MatmulOptions {
  WeightSource weights;
  std::filesystem::path x;
  std::filesystem::path out;
  Activations mode = Activations::f32;
  std::optional<Order> prepack;
  quantjit::ContextOptions context;
};
void run(const MatmulOptions& options);

struct BenchOptions {
  std::vector<std::string> formats;  // none means all
  std::vector<std::uint64_t> n;
  std::vector<std::uint64_t> k;
  std::vector<std::uint64_t> m;
  std::vector<Order> orders{Order::panel};
  std::vector<Activations> modes{Activations::f32};
  std::vector<std::uint64_t> threads{1};
  Isa isa = Isa::best;
  int rounds = 9;
  bool in_cache = false;
  bool json = false;
  std::vector<std::filesystem::path> peers;
  // Empty for none.
  std::filesystem::path report;
  std::filesystem::path chart;
  bool pairs_shapes = false;  // otherwise, each n goes with each k
};
void run(const BenchOptions& options);

// A preset, with every format in the shapes of a layer.
struct TargetsOptions : BenchOptions {
  TargetsOptions()
      : BenchOptions{.n = {4096, 14336, 4096},
                     .k = {4096, 4096, 14336},
                     .m = {1, 512},
                     .modes = {Activations::i8},
                     .threads = {1, 2},
                     .rounds = 3,
                     .pairs_shapes = true} {}
};

struct AttentionOptions {
  std::vector<std::string> formats{"f16", "q8_0", "q4_0"};
  std::vector<std::uint64_t> tokens{1, 8, 512};
  AttentionShape shape;
  Activations mode = Activations::f32;
  quantjit::ContextOptions context;
  int rounds = 5;
  std::vector<std::filesystem::path> peers;
};
void run(const AttentionOptions& options);

struct ExpertsOptions {
  std::vector<std::string> formats{"q4_k"};
  std::vector<std::uint64_t> tokens{1, 512};
  quantjit::Shape shape{.out = 768, .in = 2048, .experts = 128};
  std::uint64_t chosen = 8;
  Activations mode = Activations::f32;
  quantjit::ContextOptions context;
  int rounds = 9;
};
void run(const ExpertsOptions& options);

struct CompareOptions {
  std::vector<std::filesystem::path> models;
  LlamaWorkload workload;  // but for its model
  std::string llama_bench;
  Arguments arguments;
  std::string peer;  // empty for none
  Arguments peer_arguments;
  int rounds = 5;
  bool json = false;
  std::filesystem::path chart;  // empty for none
};
void run(const CompareOptions& options);

struct TuneOptions {
  ModelSource model;
  std::vector<std::string> formats;  // none means the model's, or some common ones
  std::vector<std::string> caches;
  std::vector<Order> orders{Order::panel};
  std::vector<Activations> modes{Activations::i8, Activations::automatic, Activations::f32};
  quantjit::ContextOptions context;
  int budget_seconds = 120;
  std::filesystem::path profile = "quantjit-profile.toml";
  std::vector<std::filesystem::path> peers;
  std::filesystem::path report;  // empty for none
};
void run(const TuneOptions& options);

}  // namespace jitbench
