package quantjit;

/** One row of activations times packed weights, all in arrays, as SKaiNET calls its kernels. */
@FunctionalInterface
public interface PackedKernel {
  void matmul(float[] input, int inputOffset, byte[] weight, int weightByteOffset, int inputDim,
      int outputDim, float[] output, int outputOffset);
}
