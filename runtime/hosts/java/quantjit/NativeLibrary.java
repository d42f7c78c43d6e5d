package quantjit;

import java.io.IOException;
import java.io.InputStream;
import java.lang.foreign.Arena;
import java.lang.foreign.SymbolLookup;
import java.nio.file.Files;
import java.nio.file.Path;

/** Loads the library that lies in the jar, or the one that the property quantjit.library names. */
final class NativeLibrary {
  private static final String RESOURCE = "linux-x86-64/libquantjit.so";

  private NativeLibrary() {}

  static SymbolLookup load() {
    String system = System.getProperty("os.name") + " on " + System.getProperty("os.arch");
    if (!system.equals("Linux on amd64")) {
      throw new UnsatisfiedLinkError("quantjit needs Linux on x86-64, and this is " + system);
    }
    String given = System.getProperty("quantjit.library");
    try {
      return given != null ? open(Path.of(given)) : openFromJar();
    } catch (IOException | IllegalArgumentException cause) {
      UnsatisfiedLinkError error = new UnsatisfiedLinkError("cannot load quantjit's library ("
          + cause.getMessage() + "); set java.io.tmpdir to a folder "
          + "that allows programs, or quantjit.library to the path of libquantjit.so");
      error.initCause(cause);
      throw error;
    }
  }

  private static SymbolLookup openFromJar() throws IOException {
    Path folder = Files.createTempDirectory("quantjit");
    Path copy = folder.resolve("libquantjit.so");
    try (InputStream stored = NativeLibrary.class.getResourceAsStream(RESOURCE)) {
      if (stored == null) throw new IOException("the jar lacks " + RESOURCE);
      Files.copy(stored, copy);
      return open(copy);
    } finally {
      Files.deleteIfExists(copy);
      Files.delete(folder);
    }
  }

  @SuppressWarnings("restricted")
  private static SymbolLookup open(Path path) {
    return SymbolLookup.libraryLookup(path, Arena.global());
  }
}
