// Multiplies a row of ones by one layer of a model.
#include <iostream>
#include <quantjit/quantjit.hpp>

int main(int count, char** arguments) {
  if (count != 3) {
    std::cerr << "usage: gguf_layer MODEL.gguf TENSOR\n";
    return 2;
  }
  try {
    using quantjit::Order;
    const quantjit::Context context;
    const auto w = quantjit::Gguf(arguments[1]).weights(arguments[2]).prepack<Order::panel>();
    const std::vector<float> x(w.in(), 1.0F);
    std::vector<float> y(w.out());
    context.matmulWT(x, w, y, quantjit::Activations::i8);
    for (const float value : y) std::cout << value << '\n';
  } catch (const quantjit::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
