package quantjit;

import static java.lang.foreign.ValueLayout.JAVA_FLOAT;

import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.Objects;

/**
 * Packed [out, in] weights at the start of {@code data}, on the heap or off it. It copies nothing.
 */
public record Weights(Format format, Order order, long out, long in, MemorySegment data) {
  public Weights {
    Objects.requireNonNull(format, "format");
    Objects.requireNonNull(order, "order");
    Objects.requireNonNull(data, "data");
    if (out < 0 || in < 0)
      throw new IllegalArgumentException("[out, in] = [" + out + ", " + in + "] is negative");
  }

  public Weights(Format format, Order order, long out, long in, byte[] data, int offset) {
    this(format, order, out, in, MemorySegment.ofArray(data).asSlice(offset));
  }

  /** {@return finite values, given row by row, packed into memory of the arena} */
  public static Weights quantize(
      Format format, Order order, long out, long in, float[] values, Arena arena) {
    MemorySegment data = allocate(arena, format.packedSize(order, out, in));
    try (Arena scratch = Arena.ofConfined()) {
      Native.create("weights", scratch, "qj_context_quantize_with", MemorySegment.NULL,
          format.handle, Native.struct(scratch, order.number(), out, in),
          scratch.allocateFrom(JAVA_FLOAT, values), (long) values.length, MemorySegment.NULL, data,
          data.byteSize());
    }
    return new Weights(format, order, out, in, data);
  }

  /** {@return a lossless copy in another order, in memory of the arena} */
  public Weights prepack(Order to, Arena arena) {
    MemorySegment packed = allocate(arena, format.packedSize(to, out, in));
    try (Arena scratch = Arena.ofConfined()) {
      Native.create("weights", scratch, "qj_context_prepack", MemorySegment.NULL, handleIn(scratch),
          to.number(), packed, packed.byteSize());
    }
    return new Weights(format, to, out, in, packed);
  }

  /** {@return the values, row by row} */
  public float[] dequantize() {
    try (Arena scratch = Arena.ofConfined()) {
      MemorySegment weights = handleIn(scratch);
      MemorySegment values = scratch.allocate(JAVA_FLOAT, out * in);
      Native.call("qj_weights_dequantize", weights, values, out * in);
      return values.toArray(JAVA_FLOAT);
    }
  }

  // Kernels read whole cache lines.
  private static MemorySegment allocate(Arena arena, long bytes) {
    return arena.allocate(bytes, 64);
  }

  // A handle keeps an address between calls, while the data could move or be closed. So it gets a
  // copy.
  private MemorySegment handleIn(Arena scratch) {
    long size = Math.min(data.byteSize(), format.packedSize(order, out, in));
    MemorySegment copy = scratch.allocate(size).copyFrom(data.asSlice(0, size));
    return Native.create("weights", scratch, "qj_weights_view", format.handle,
        Native.struct(scratch, order.number(), out, in), copy, size);
  }
}
