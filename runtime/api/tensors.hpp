// The C API's graphs, and the checks on their tensors.
#pragma once

#include <quantjit/recurrent.h>

#include "runtime/api/boundary.hpp"
#include "runtime/ops/graph/graph.hpp"

struct qj_graph : qj::Graph {
  using Graph::Graph;
};

namespace qj {

View checked_view(const char* name, const qj_tensor& tensor);
View checked_view(const char* name, const qj_tensor& tensor, Element type);
// Throws unless each count is that of `shape`, or 1. In that case it is repeated.
View repeated(const char* name, View view, const Counts& shape);
// Throws if any two of its elements might share a byte.
View as_result(const char* name, const View& view);

}  // namespace qj
