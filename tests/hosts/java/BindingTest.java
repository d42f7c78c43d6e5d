import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_FLOAT;
import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.lang.management.ManagementFactory;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.junit.After;
import org.junit.Test;
import quantjit.Activations;
import quantjit.Context;
import quantjit.Format;
import quantjit.Order;
import quantjit.PackedKernel;
import quantjit.QuantjitException;
import quantjit.Weights;

/** The binding, against the vectors of each format's own decoder. */
public final class BindingTest {
  private static final Path GOLDEN = Path.of(System.getProperty("golden"));
  private static final int OUT = 5;
  private static final int IN = 768;

  private final Context context = new Context(2);

  @After
  public void close() {
    context.close();
  }

  private static Weights mapped(String name, Arena arena) throws IOException {
    try (FileChannel file = FileChannel.open(GOLDEN.resolve(name + ".blocks"))) {
      return new Weights(Format.find(name), Order.ROW_MAJOR, OUT, IN,
          file.map(FileChannel.MapMode.READ_ONLY, 0, file.size(), arena));
    }
  }

  private static float[] decoded(String name) throws IOException {
    return MemorySegment.ofArray(Files.readAllBytes(GOLDEN.resolve(name + ".f32")))
        .toArray(JAVA_FLOAT.withByteAlignment(1));
  }

  private static float[] gaussian(int count) {
    Random random = new Random(count);
    float[] values = new float[count];
    for (int i = 0; i < count; ++i) values[i] = (float) random.nextGaussian();
    return values;
  }

  private static void assertProduct(
      float[] x, int xOffset, float[] w, float[] y, int yOffset, int rows, double error) {
    for (int i = 0; i < rows * OUT; ++i) {
      double sum = 0;
      double size = 0;
      for (int k = 0; k < IN; ++k) {
        double term = (double) x[xOffset + i / OUT * IN + k] * w[i % OUT * IN + k];
        sum += term;
        size += Math.abs(term);
      }
      assertEquals(sum, y[yOffset + i], error * size);
    }
  }

  private static String messageOf(Runnable failing) {
    return assertThrows(QuantjitException.class, failing::run).getMessage();
  }

  @Test
  public void batchesAgreeInEveryOrderOnTheHeapAndOffIt() throws IOException {
    try (Arena arena = Arena.ofConfined()) {
      for (String name : List.of("q5_0", "q4_k", "iq4_ks")) {
        Weights stored = mapped(name, arena);
        assertArrayEquals(decoded(name), stored.dequantize(), 0);
        for (Order order : Order.values()) {
          Weights w = order == Order.ROW_MAJOR ? stored : stored.prepack(order, arena);
          for (Activations mode : Activations.values()) {
            float[] x = gaussian(3 + 19 * IN);
            float[] y = new float[2 + 19 * OUT + 1];
            context.matmulWT(x, 3, w, y, 2, 19, mode);
            double rounded = mode.compareTo(Activations.W8A8) < 0 ? 2e-3 : 2e-2;
            assertProduct(x, 3, decoded(name), y, 2, 19, mode == Activations.F32 ? 1e-6 : rounded);
            assertTrue(y[1] == 0 && y[y.length - 1] == 0);

            MemorySegment results = arena.allocate(JAVA_FLOAT, 19 * OUT);
            context.matmulWT(arena.allocateFrom(JAVA_FLOAT, x).asSlice(12), w, results, 19, mode);
            assertArrayEquals(
                Arrays.copyOfRange(y, 2, y.length - 1), results.toArray(JAVA_FLOAT), 0);
          }
        }
      }
    }
  }

  @Test
  public void aPackedKernelReadsBlocksByInputAtAnyOffset() throws IOException {
    byte[] rows = Files.readAllBytes(GOLDEN.resolve("q5_0.blocks"));
    byte[] byInput = new byte[7 + rows.length + 5];
    for (int block = 0; block < OUT * 24; ++block) {
      System.arraycopy(rows, 22 * block, byInput, 7 + 22 * (block % 24 * OUT + block / 24), 22);
    }
    float[] x = gaussian(1 + IN);
    float[] y = new float[4 + OUT];
    context.kernel(Format.find("q5_0"), Order.INPUT_MAJOR, Activations.F32)
        .matmul(x, 1, byInput, 7, IN, OUT, y, 4);
    assertProduct(x, 1, decoded("q5_0"), y, 4, 1, 1e-6);
  }

  @Test
  public void aCallReadsTheWeightsWhereTheyAre() {
    PackedKernel kernel = context.kernel(Format.find("q8_0"), Order.ROW_MAJOR, Activations.I8);
    byte[] weights = new byte[34 * 32 * 1024];
    float[] x = gaussian(1024);
    float[] y = new float[1024];
    kernel.matmul(x, 0, weights, 0, 1024, 1024, y, 0);
    weights[1] = 0x3C;
    weights[2] = 1;
    var threads = (com.sun.management.ThreadMXBean) ManagementFactory.getThreadMXBean();
    // A copy would show in every call. What the JVM allocates to link code shows in a few.
    long least = Long.MAX_VALUE;
    for (int call = 0; call < 16; ++call) {
      long before = threads.getCurrentThreadAllocatedBytes();
      kernel.matmul(x, 0, weights, 0, 1024, 1024, y, 0);
      least = Math.min(least, threads.getCurrentThreadAllocatedBytes() - before);
    }
    assertTrue("each call allocates " + least + " bytes or more", least < weights.length / 100);
    assertEquals(x[0], y[0], 0.02);
  }

  @Test
  public void formatsComeFromNamesTextsAndFiles() throws IOException {
    Path path = GOLDEN.resolve("../../../formats/builtin/q4_0.toml");
    Format format = Format.parse(Files.readString(path).replace("\"q4_0\"", "\"mine\""));
    assertEquals(List.of("mine", 32L, 18L),
        List.of(format.name(), format.blockWeights(), format.blockBytes()));
    assertEquals(Format.find("Q4_0"), format);
    assertEquals(Format.load(path), format);
    float[] values = gaussian(3 * 64);
    assertArrayEquals(values,
        Weights.quantize(format, Order.PANEL, 3, 64, values, Arena.ofAuto()).dequantize(), 0.4f);
  }

  @Test
  public void mistakesAreExceptionsWithTheLibrarysMessage() throws IOException {
    assertTrue(messageOf(() -> Format.find("q4_z")).contains("there is no format 'q4_z'"));
    assertTrue(messageOf(() -> Format.parse("version = 9")).contains("upgrade it"));
    Weights w = mapped("q5_0", Arena.ofAuto());
    float[] x = new float[IN];
    float[] y = new float[OUT];
    assertTrue(
        messageOf(() -> context.matmulWT(x, 1, w, y, 0, 1, Activations.F32)).contains("767"));
    assertTrue(
        messageOf(() -> context.matmulWT(x, 0, w, x, 9, 1, Activations.F32)).contains("overlap"));
    Weights cut = new Weights(w.format(), w.order(), OUT, IN, w.data().asSlice(1));
    assertTrue(messageOf(() -> context.matmulWT(x, 0, cut, y, 0, 1, Activations.F32))
                   .contains("the buffer has"));
    assertTrue(messageOf(cut::dequantize).contains("the buffer has"));
    assertThrows(IndexOutOfBoundsException.class,
        () -> context.matmulWT(x, -1, w, y, 0, 1, Activations.F32));
    assertThrows(IllegalArgumentException.class,
        () -> context.matmulWT(MemorySegment.ofArray(x), w, w.data(), 1, Activations.F32));
  }

  @Test
  public void eachVirtualThreadGetsItsOwnMessage() throws Exception {
    PackedKernel kernel = context.kernel(Format.find("q4_0"), Order.ROW_MAJOR, Activations.F32);
    List<Callable<Boolean>> tasks = new ArrayList<>();
    for (int task = 0; task < 2000; ++task) {
      int in = 32 * task + 1;
      tasks.add(() -> {
        boolean first = messageOf(() -> Format.find("f" + in + "x")).contains("'f" + in + "x'");
        Thread.yield();
        return first
            && messageOf(
                () -> kernel.matmul(new float[1], 0, new byte[1], 0, in, 1, new float[1], 0))
                   .startsWith("in = " + in + " ");
      });
    }
    try (ExecutorService threads = Executors.newVirtualThreadPerTaskExecutor()) {
      for (Future<Boolean> result : threads.invokeAll(tasks)) assertTrue(result.get());
    }
  }

  @Test
  public void nothingIsUsedAfterItIsClosed() throws IOException {
    Weights closed;
    try (Arena arena = Arena.ofConfined()) {
      closed = mapped("q5_0", arena);
    }
    float[] x = new float[IN];
    float[] y = new float[OUT];
    assertThrows(IllegalStateException.class,
        () -> context.matmulWT(x, 0, closed, y, 0, 1, Activations.F32));
    assertThrows(IllegalStateException.class, closed::dequantize);
    byte[] weights = mapped("q5_0", Arena.ofAuto()).data().toArray(JAVA_BYTE);
    PackedKernel kernel = context.kernel(closed.format(), Order.ROW_MAJOR, Activations.F32);
    context.close();
    assertThrows(IllegalStateException.class, () -> kernel.matmul(x, 0, weights, 0, IN, OUT, y, 0));
    assertThrows(IllegalStateException.class, context::isa);
  }

  @Test
  public void closingCannotPullMemoryFromUnderACall() throws Exception {
    Arena arena = Arena.ofShared();
    Weights w = new Weights(
        Format.find("q8_0"), Order.ROW_MAJOR, 4096, 4096, arena.allocate(34 * 128 * 4096));
    CountDownLatch started = new CountDownLatch(1);
    try (ExecutorService threads = Executors.newSingleThreadExecutor()) {
      Future<?> caller = threads.submit(() -> assertThrows(IllegalStateException.class, () -> {
        for (;; started.countDown()) {
          context.matmulWT(new float[4096], 0, w, new float[4096], 0, 1, Activations.F32);
          Thread.sleep(1);
        }
      }));
      started.await();
      while (arena.scope().isAlive()) {
        try {
          arena.close();
        } catch (IllegalStateException inUse) {
          Thread.onSpinWait();
        }
      }
      caller.get();
    }
  }
}
