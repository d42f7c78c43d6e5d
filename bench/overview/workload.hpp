// The matrices that a first run checks and times.
#pragma once

#include <vector>

#include "io/model.hpp"
#include "verify/verdict.hpp"

namespace jitbench {

// A model's matrices of one format.
struct FormatShare {
  AnyWeights sample;           // of the shape that takes most of their time
  double weights_a_token = 0;  // that are multiplied
  double output_weights = 0;   // those of them that only a prompt's last token meets

  FormatShare& operator+=(const FormatShare& other) {
    weights_a_token += other.weights_a_token;
    output_weights += other.output_weights;
    return *this;
  }
};

struct OverviewWorkload {
  std::vector<FormatShare> formats;
  Verdict verdict;
  std::string model_line;  // empty without a model
};

OverviewWorkload check_built_in(const Context& context, std::uint64_t size);
// Runs every matrix, and cross-checks the first of each format and shape.
OverviewWorkload check_model(const Context& context, const ModelSource& source);

}  // namespace jitbench
