// The C++ side of checkpoints; tests/hosts/python has each scheme's values.
#include "support/kernel_check.hpp"

using namespace test;
using quantjit::Checkpoint;

BOOST_AUTO_TEST_SUITE(checkpoint)

BOOST_AUTO_TEST_CASE(every_scheme_gives_the_same_weights_in_panels_and_on_threads) {
  const Context threads({.threads = 3});
  for (const auto& folder : std::filesystem::directory_iterator(kGoldenFolder / "checkpoints")) {
    BOOST_TEST_INFO_SCOPE(folder.path());
    const Checkpoint file(folder.path());
    BOOST_TEST(file.paths().size() == 2);
    const qj_tensor_info layer = file.tensors().at(1);
    const AnyWeights plain = file.weights(layer.name);
    BOOST_TEST((plain.out() == layer.out && plain.in() == layer.in &&
                plain.format().name() == layer.format));
    BOOST_TEST(same_bits(plain.dequantize(),
                         file.weights(layer.name, Order::panel, &threads).dequantize()));
  }
}

BOOST_AUTO_TEST_CASE(reordered_inputs_outlive_the_checkpoint_and_guard_the_bytes) {
  const AnyWeights w =
      Checkpoint(kGoldenFolder / "checkpoints" / "gptq-4-act-order").weights("layer.weight");
  const AnyWeights stored = w.with_input_order({});
  for (const std::uint64_t column : {0, 77, 191})
    BOOST_TEST(w.get(5, w.input_order()[column]) == stored.get(5, column));
  BOOST_TEST(mentions(error_of([&] { w.bytes(); }), "input_order"));
}

BOOST_AUTO_TEST_SUITE_END()
