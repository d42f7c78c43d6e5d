import java.lang.foreign.Arena;
import java.util.Arrays;
import quantjit.Activations;
import quantjit.Context;
import quantjit.Format;
import quantjit.Order;
import quantjit.Weights;

/** Run it with: java --enable-native-access=ALL-UNNAMED -cp quantjit.jar Layer.java */
final class Layer {
  public static void main(String[] arguments) {
    float[] values = new float[2 * 32];
    values[0] = 127;
    values[32] = 254;
    float[] x = new float[32];
    Arrays.fill(x, 1);
    float[] y = new float[2];
    try (Context context = new Context(); Arena arena = Arena.ofConfined()) {
      Weights w = Weights.quantize(Format.find("q8_0"), Order.PANEL, 2, 32, values, arena);
      context.matmulWT(x, 0, w, y, 0, 1, Activations.F32);
    }
    System.out.println(Arrays.toString(y));
  }
}
