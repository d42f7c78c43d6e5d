package quantjit;

import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemoryLayout;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.SymbolLookup;
import java.lang.invoke.MethodHandle;
import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** The C API. Each member of its structs takes eight bytes, so they are arrays of longs here. */
@SuppressWarnings("restricted")
final class Native {
  private static final SymbolLookup LIBRARY = NativeLibrary.load();
  private static final Map<String, MethodHandle> FUNCTIONS = new ConcurrentHashMap<>();

  private static final MethodHandle LAST_ERROR =
      link("qj_last_error", FunctionDescriptor.of(ADDRESS));
  private static final MethodHandle ISA_NAME =
      link("qj_isa_name", FunctionDescriptor.of(ADDRESS, JAVA_INT));
  private static final FunctionDescriptor PRODUCT =
      FunctionDescriptor.of(JAVA_INT, ADDRESS, ADDRESS, JAVA_INT, ADDRESS, JAVA_LONG, JAVA_LONG,
          JAVA_LONG, JAVA_INT, JAVA_LONG, ADDRESS, JAVA_LONG, ADDRESS, JAVA_LONG);
  private static final MethodHandle MULTIPLY = link("qj_matmul_flat", PRODUCT);
  // It keeps the garbage collector from moving arrays, so it serves only calls that have some.
  private static final MethodHandle MULTIPLY_ON_HEAP =
      link("qj_matmul_flat", PRODUCT, Linker.Option.critical(true));

  // The library keeps a message for each of the system's threads, and a virtual thread changes its
  // carrier when it blocks. Once the way from a failure to its message is linked, nothing there
  // can.
  static {
    lastError();
  }

  private Native() {}

  private static MethodHandle link(String name, FunctionDescriptor type, Linker.Option... options) {
    MemorySegment address = LIBRARY.find(name).orElseThrow(
        () -> new UnsatisfiedLinkError("the library lacks " + name + "; use that of this jar"));
    return Linker.nativeLinker().downcallHandle(address, type, options);
  }

  private static RuntimeException unchecked(Throwable failure) {
    if (failure instanceof Error error) throw error;
    return failure instanceof RuntimeException exception ? exception
                                                         : new IllegalStateException(failure);
  }

  static String text(long address) {
    return address == 0 ? null
                        : MemorySegment.ofAddress(address).reinterpret(Long.MAX_VALUE).getString(0);
  }

  private static String lastError() {
    try {
      return text(((MemorySegment) LAST_ERROR.invokeExact()).address());
    } catch (Throwable failure) {
      throw unchecked(failure);
    }
  }

  private static void check(int status) {
    if (status == 0) return;
    String message = lastError();
    throw new QuantjitException(status, message);
  }

  static String isaName(int isa) {
    try {
      return text(((MemorySegment) ISA_NAME.invokeExact(isa)).address());
    } catch (Throwable failure) {
      throw unchecked(failure);
    }
  }

  private static MemoryLayout layoutOf(Object argument) {
    return argument instanceof Integer ? JAVA_INT : argument instanceof Long ? JAVA_LONG : ADDRESS;
  }

  /** Calls a function that gives a status. The arguments are segments, ints and longs. */
  static void call(String name, Object... arguments) {
    MethodHandle function = FUNCTIONS.computeIfAbsent(name, unknown -> {
      MemoryLayout[] types =
          Arrays.stream(arguments).map(Native::layoutOf).toArray(MemoryLayout[] ::new);
      return link(name, FunctionDescriptor.of(JAVA_INT, types))
          .asSpreader(Object[].class, types.length);
    });
    try {
      check((int) function.invokeExact(arguments));
    } catch (Throwable failure) {
      throw unchecked(failure);
    }
  }

  /**
   * Calls a function whose last parameter receives a new qj_KIND, which lives as long as the
   * arena.
   */
  static MemorySegment create(String kind, Arena owner, String name, Object... arguments) {
    MethodHandle destroy = FUNCTIONS.computeIfAbsent(
        "qj_" + kind + "_destroy", unknown -> link(unknown, FunctionDescriptor.ofVoid(ADDRESS)));
    try (Arena scratch = Arena.ofConfined()) {
      MemorySegment result = scratch.allocate(ADDRESS);
      Object[] all = Arrays.copyOf(arguments, arguments.length + 1);
      all[arguments.length] = result;
      call(name, all);
      return result.get(ADDRESS, 0).reinterpret(owner, handle -> {
        try {
          destroy.invokeExact(handle);
        } catch (Throwable failure) {
          throw unchecked(failure);
        }
      });
    }
  }

  /** A struct with these members after its size. */
  static MemorySegment struct(Arena arena, long... members) {
    MemorySegment struct = arena.allocate(JAVA_LONG, members.length + 1L);
    struct.set(JAVA_LONG, 0, struct.byteSize());
    MemorySegment.copy(members, 0, struct, JAVA_LONG, Long.BYTES, members.length);
    return struct;
  }

  /** The first members of the struct that a function fills in for a handle. */
  static long[] query(String name, MemorySegment handle, int members) {
    try (Arena arena = Arena.ofConfined()) {
      MemorySegment info = struct(arena, new long[members]);
      call(name, handle, info);
      return info.asSlice(Long.BYTES).toArray(JAVA_LONG);
    }
  }

  static MemorySegment string(Arena arena, String text) {
    if (text.indexOf('\0') >= 0)
      throw new IllegalArgumentException("a name holds a null character; remove it");
    return arena.allocateFrom(text);
  }

  // Every segment is an argument, so the JVM keeps each from being closed during the call.
  static void multiply(MemorySegment context, MemorySegment x, Weights w, MemorySegment y,
      long rows, Activations mode) {
    MemorySegment format = w.format().handle;
    MemorySegment data = w.data();
    long inputs = x.byteSize() / Float.BYTES;
    long outputs = y.byteSize() / Float.BYTES;
    int order = w.order().number();
    try {
      if (x.isNative() && data.isNative() && y.isNative()) {
        check((int) MULTIPLY.invokeExact(context, format, order, data, data.byteSize(), w.out(),
            w.in(), mode.ordinal(), rows, x, inputs, y, outputs));
      } else {
        check((int) MULTIPLY_ON_HEAP.invokeExact(context, format, order, data, data.byteSize(),
            w.out(), w.in(), mode.ordinal(), rows, x, inputs, y, outputs));
      }
    } catch (Throwable failure) {
      throw unchecked(failure);
    }
  }
}
