// The matrices that a first run checks and times.
#pragma once

#include <vector>

#include "io/model.hpp"
#include "overview/serving.hpp"
#include "verify/verdict.hpp"

namespace jitbench {

// A model's matrices of one format that run alike.
struct FormatShare {
  AnyWeights sample;           // of the shape that takes most of their time
  double weights_a_token = 0;  // that are multiplied
  double output_weights = 0;   // those of them that only a prompt's last token meets
  Serving serving;

  double gigabytes() const;  // that a generated token reads
  FormatShare& operator+=(const FormatShare& other) {
    weights_a_token += other.weights_a_token;
    output_weights += other.output_weights;
    return *this;
  }
};

struct OverviewWorkload {
  std::vector<FormatShare> formats;
  Verdict verdict;
  std::string model_line;   // empty without a model
  bool is_complete = true;  // otherwise, some tensors are unusable
};

// Of the weights that a generated token reads.
double gigabytes_a_token(const ModelSource& source);

OverviewWorkload check_built_in(const Context& context, std::uint64_t size);
// Runs every matrix, and cross-checks the first of each format and shape.
OverviewWorkload check_model(const Context& context, const ModelSource& source);

}  // namespace jitbench
