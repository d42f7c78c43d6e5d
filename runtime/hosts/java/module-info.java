/** CPU kernels for quantized weights. Run with {@code --enable-native-access=quantjit}. */
module quantjit {
  exports quantjit;
}
