// A file of blocks does not say what shape or order it has, so it can be read in several ways.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "authoring/reference.hpp"

namespace jitbench {

struct Reading {
  Format format;
  std::span<const std::byte> blocks;
  Order order;
  quantjit::Shape shape;

  // Why the blocks cannot be read like this; empty if they can.
  std::string problem() const;
  AnyWeights weights() const { return {format, order, shape, blocks}; }
};

// What to change if another block order or swapped dimensions give the reference; otherwise empty.
std::string diagnose_reading(const Reading& given, const Reference& reference);

}  // namespace jitbench
