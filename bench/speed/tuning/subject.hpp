// What there is to tune for: formats, each with the shapes in which it is used.
#pragma once

#include <string>
#include <vector>

#include "io/model.hpp"

namespace jitbench {

struct Subject {
  Format format;
  std::vector<quantjit::Shape> shapes;  // the one with most weights first
};

// The model's formats, or those of them that are named. Without a model, the named or some common
// formats, in common shapes.
std::vector<Subject> list_subjects(const ModelSource& model,
                                   const std::vector<std::string>& formats);

}  // namespace jitbench
