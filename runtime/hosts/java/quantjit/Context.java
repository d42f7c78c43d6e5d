package quantjit;

import java.lang.System.Logger.Level;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/**
 * A table of kernels and a pool of threads. Any number of threads may use it at once. Closing it
 * during a call, and a call after that, give an IllegalStateException.
 */
public final class Context implements AutoCloseable {
  // Members of qj_context_info.
  private static final int ISA = 1;
  private static final int THREADS = 3;
  private static final int FALLBACK = 7;
  private static final int PROFILE_PROBLEMS = 9;
  // No batch that is larger brings another kind of kernel.
  private static final long DISTINCT_BATCHES = 64;

  private record Use(Format format, Order order, Activations mode, long rows) {}

  private final Arena arena = Arena.ofShared();
  private final MemorySegment handle;
  private final Set<Use> uses = ConcurrentHashMap.newKeySet();
  private final Set<String> warnings = ConcurrentHashMap.newKeySet();

  /** With a thread for each CPU that the process may use. */
  public Context() {
    this(0);
  }

  /** With so many threads, the caller's among them. */
  public Context(int threads) {
    if (threads < 0)
      throw new IllegalArgumentException("threads is " + threads + "; give a count, or 0 for all");
    try (Arena scratch = Arena.ofConfined()) {
      handle =
          Native.create("context", arena, "qj_context_create", Native.struct(scratch, 0, threads));
    }
    warnOf(PROFILE_PROBLEMS, "");
  }

  /**
   * y[rows, out] = x[rows, in] times the transpose of w. Both hold floats in the machine's byte
   * order.
   */
  public void matmulWT(MemorySegment x, Weights w, MemorySegment y, long rows, Activations mode) {
    if (y.isReadOnly())
      throw new IllegalArgumentException("y is read-only; pass a writable segment");
    if (rows < 0) throw new IllegalArgumentException("rows is " + rows + "; give a count");
    Native.multiply(handle, x, w, y, rows, mode);
    Use use = new Use(w.format(), w.order(), mode, Math.min(rows, DISTINCT_BATCHES));
    if (!uses.contains(use) && uses.add(use)) warnOf(FALLBACK, "products are slow, as they are ");
  }

  /** The same for arrays, with offsets that count floats. */
  public void matmulWT(
      float[] x, int xOffset, Weights w, float[] y, int yOffset, int rows, Activations mode) {
    matmulWT(from(x, xOffset), w, from(y, yOffset), rows, mode);
  }

  /**
   * {@return a kernel that works as long as this context is open} SKaiNET's order is INPUT_MAJOR.
   */
  public PackedKernel kernel(Format format, Order order, Activations mode) {
    Objects.requireNonNull(format, "format");
    return (input, inputOffset, weight, weightByteOffset, inputDim, outputDim, output, outputOffset)
               -> matmulWT(input, inputOffset,
                   new Weights(format, order, outputDim, inputDim, weight, weightByteOffset),
                   output, outputOffset, 1, mode);
  }

  /** {@return such as "avx2", or "scalar" for the slow interpreter} */
  public String isa() {
    return Native.isaName((int) info(ISA));
  }

  public int threads() {
    return (int) info(THREADS);
  }

  @Override
  public synchronized void close() {
    if (arena.scope().isAlive()) arena.close();
  }

  private static MemorySegment from(float[] values, int offset) {
    return MemorySegment.ofArray(values).asSlice((long) offset * Float.BYTES);
  }

  private long info(int member) {
    return Native.query("qj_context_get_info", handle, member + 1)[member];
  }

  // The text lives as long as the context, so this excludes close().
  private synchronized void warnOf(int member, String lead) {
    String text = Native.text(info(member));
    if (text != null && warnings.add(text))
      System.getLogger("quantjit").log(Level.WARNING, lead + text);
  }
}
