import static java.lang.foreign.ValueLayout.JAVA_BYTE;

import java.lang.foreign.Arena;
import java.util.Arrays;
import java.util.Random;
import jdk.incubator.vector.ByteVector;
import jdk.incubator.vector.FloatVector;
import jdk.incubator.vector.IntVector;
import jdk.incubator.vector.VectorOperators;
import jdk.incubator.vector.VectorSpecies;
import quantjit.Activations;
import quantjit.Context;
import quantjit.Format;
import quantjit.Order;
import quantjit.PackedKernel;
import quantjit.Weights;

/** Times q5_0 in input-major arrays on one thread, beside a plain kernel on the Vector API. */
final class Speed {
  private static final int BLOCK_BYTES = 22;
  private static final int ROUNDS = 9;
  private static final VectorSpecies<Integer> INTS = IntVector.SPECIES_256;
  private static final VectorSpecies<Float> FLOATS = FloatVector.SPECIES_256;
  private static final IntVector LANES = IntVector.zero(INTS).addIndex(1);

  private static FloatVector levels(IntVector nibbles, int highBits) {
    IntVector fifth =
        IntVector.broadcast(INTS, highBits).lanewise(VectorOperators.LSHR, LANES).and(1);
    return (FloatVector) nibbles.or(fifth.lanewise(VectorOperators.LSHL, 4))
        .sub(16)
        .convert(VectorOperators.I2F, 0);
  }

  private static void vectorKernel(
      float[] x, int xOffset, byte[] w, int wOffset, int in, int out, float[] y, int yOffset) {
    for (int row = 0; row < out; ++row) {
      FloatVector total = FloatVector.zero(FLOATS);
      for (int block = 0; block < in / 32; ++block) {
        int at = wOffset + (block * out + row) * BLOCK_BYTES;
        int high =
            w[at + 2] & 255 | (w[at + 3] & 255) << 8 | (w[at + 4] & 255) << 16 | w[at + 5] << 24;
        FloatVector sum = FloatVector.zero(FLOATS);
        for (int first = 0; first < 16; first += 8) {
          IntVector bytes =
              (IntVector) ByteVector.fromArray(ByteVector.SPECIES_64, w, at + 6 + first)
                  .convertShape(VectorOperators.B2I, INTS, 0);
          IntVector upper = bytes.lanewise(VectorOperators.LSHR, 4).and(15);
          int k = xOffset + 32 * block + first;
          sum = levels(bytes.and(15), high >>> first).fma(FloatVector.fromArray(FLOATS, x, k), sum);
          sum =
              levels(upper, high >>> first + 16).fma(FloatVector.fromArray(FLOATS, x, k + 16), sum);
        }
        total = sum.fma(FloatVector.broadcast(
                            FLOATS, Float.float16ToFloat((short) (w[at] & 255 | w[at + 1] << 8))),
            total);
      }
      y[yOffset + row] = total.reduceLanes(VectorOperators.ADD);
    }
  }

  private static void race(Context context, int out, int in) {
    Format format = Format.find("q5_0");
    Random random = new Random(1);
    float[] values = new float[out * in];
    for (int i = 0; i < values.length; ++i) values[i] = (float) random.nextGaussian();
    byte[] w = Weights.quantize(format, Order.INPUT_MAJOR, out, in, values, Arena.ofAuto())
                   .data()
                   .toArray(JAVA_BYTE);
    PackedKernel[] kernels = {Speed::vectorKernel,
        context.kernel(format, Order.INPUT_MAJOR, Activations.F32),
        context.kernel(format, Order.INPUT_MAJOR, Activations.I8)};
    float[][] results = new float[kernels.length][out];
    double[][] micros = new double[kernels.length][ROUNDS];
    int calls = Math.min(100_000, 1 + (1 << 28) / (out * in));
    for (int round = -3; round < ROUNDS; ++round) {
      for (int i = 0; i < kernels.length; ++i) {
        long start = System.nanoTime();
        for (int call = 0; call < calls; ++call)
          kernels[i].matmul(values, 0, w, 0, in, out, results[i], 0);
        micros[i][Math.max(round, 0)] = 1e-3 * (System.nanoTime() - start) / calls;
      }
    }
    if (Math.abs(results[0][1] - results[1][1]) > 1e-2)
      throw new AssertionError("the kernels disagree");
    for (double[] times : micros) Arrays.sort(times);
    System.out.printf("%d x %d, microseconds a call: Vector API %.2f, f32 %.2f, i8 %.2f%n", out, in,
        micros[0][ROUNDS / 2], micros[1][ROUNDS / 2], micros[2][ROUNDS / 2]);
  }

  public static void main(String[] arguments) {
    try (Context context = new Context(1)) {
      race(context, 16, 32);
      race(context, 896, 896);
      race(context, 4096, 4096);
    }
  }
}
