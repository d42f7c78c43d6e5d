// With TRANSPOSE defined this must fail to compile, with a message that points to matmulWT.
#include <quantjit/quantjit.hpp>

#ifdef TRANSPOSE
void transpose(const quantjit::Weights<quantjit::Order::row_major>& weights) {
  weights.transpose();
}
#endif
