package quantjit;

import static java.lang.foreign.ValueLayout.JAVA_LONG;

import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.lang.ref.Reference;
import java.nio.file.Path;

/** A checked descriptor. Formats are equal if they mean the same, whatever their names. */
public final class Format {
  // Members of qj_format_info.
  private static final int NAME = 0;
  private static final int BLOCK_WEIGHTS = 3;
  private static final int BLOCK_BYTES = 4;
  private static final int FINGERPRINT = 9;

  final MemorySegment handle;
  private final long[] info;
  private final String name;

  private Format(String function, Object... arguments) {
    handle = Native.create("format", Arena.ofAuto(), function, arguments);
    info = Native.query("qj_format_get_info", handle, FINGERPRINT + 1);
    name = Native.text(info[NAME]);
    Reference.reachabilityFence(handle);
  }

  /** {@return a built-in format, or one on QUANTJIT_FORMAT_PATH} */
  public static Format find(String name) {
    try (Arena arena = Arena.ofConfined()) {
      return new Format("qj_format_find", Native.string(arena, name));
    }
  }

  /** {@return the format of a descriptor's file} */
  public static Format load(Path path) {
    try (Arena arena = Arena.ofConfined()) {
      return new Format("qj_format_load", Native.string(arena, path.toString()));
    }
  }

  /** {@return the format of a descriptor's text} */
  public static Format parse(String descriptor) {
    try (Arena arena = Arena.ofConfined()) {
      MemorySegment text = arena.allocateFrom(descriptor);
      return new Format("qj_format_parse", text, text.byteSize() - 1);
    }
  }

  public String name() {
    return name;
  }

  public long blockWeights() {
    return info[BLOCK_WEIGHTS];
  }

  public long blockBytes() {
    return info[BLOCK_BYTES];
  }

  /** {@return a hash of its meaning that every release keeps, to store beside packed bytes} */
  public long fingerprint() {
    return info[FINGERPRINT];
  }

  /** {@return the bytes of [out, in] weights} */
  public long packedSize(Order order, long out, long in) {
    try (Arena arena = Arena.ofConfined()) {
      MemorySegment size = arena.allocate(JAVA_LONG);
      Native.call("qj_packed_size", handle, Native.struct(arena, order.number(), out, in), size);
      return size.get(JAVA_LONG, 0);
    }
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof Format format && fingerprint() == format.fingerprint();
  }

  @Override
  public int hashCode() {
    return Long.hashCode(fingerprint());
  }

  @Override
  public String toString() {
    return name;
  }
}
