// The weights behind foreign tensors, and which operations on them can be served.
#pragma once

#include <quantjit/quantjit.hpp>

#include "abi/host.hpp"

namespace quantjit::llama {

// Gives a foreign tensor that has just got a place its weights, for as long as its buffer lives.
// Throws if they cannot be served there.
void bind_foreign(const Host& host, Tensor& tensor);

// For the first source of a product, or of a lookup of rows.
AnyWeights foreign_weights(const Host& host, const Tensor& tensor);

enum class ForeignUse { none, product, rows, unreadable };
ForeignUse foreign_use(const Host& host, const Tensor& op);
// For an unreadable use: its cause and its fix.
std::string describe_unreadable(const Host& host, const Tensor& op);

}  // namespace quantjit::llama
