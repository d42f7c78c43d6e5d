// What there is to tune for: formats, each with the shapes in which it is used.
#pragma once

#include <string>
#include <vector>

#include "io/model.hpp"

namespace jitbench {

struct Subject {
  Format format;
  std::vector<quantjit::Shape> shapes;  // the one with most weights first

  // Without shapes, the format is that of attention's keys and values.
  bool is_cache() const { return shapes.empty(); }
};

// The model's formats, or those of them that are named. Without a model, the named formats in
// common shapes. Then the caches. Where neither list has a name, common formats stand in.
std::vector<Subject> list_subjects(const ModelSource& model, std::vector<std::string> formats,
                                   std::vector<std::string> caches);

}  // namespace jitbench
