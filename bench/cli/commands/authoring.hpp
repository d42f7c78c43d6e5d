// The commands for a format's author, each a function of its options. They throw on failure.
#pragma once

#include <quantjit/authoring.hpp>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "io/settings.hpp"

namespace jitbench {

struct FormatsOptions {
  std::optional<std::string> format;  // none lists all
};
void run(const FormatsOptions& options);

struct ExplainOptions {
  std::string format;
  std::optional<std::uint64_t> element;
  std::optional<std::filesystem::path> svg;
  std::vector<Order> orders{kAllOrders.begin(), kAllOrders.end()};
  std::vector<Activations> modes{Activations::f32, Activations::i8};
  Isa isa = Isa::best;
  std::uint64_t m = 1;
};
void run(const ExplainOptions& options);

struct CheckOptions {
  std::string format;
  std::filesystem::path blocks;
  std::filesystem::path expect;
  std::uint64_t n = 0;  // 0 leaves it to the expected values
  std::uint64_t k = 0;
  Order order = Order::row_major;
  quantjit::ContextOptions context;  // Isa::best means every ISA up to the best
};
void run(const CheckOptions& options);

struct DisasmOptions {
  std::string format;
  Order order = Order::panel;
  quantjit::LoweringOptions kernel;
  bool plan = false;
};
void run(const DisasmOptions& options);

}  // namespace jitbench
