package quantjit;

import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.lang.foreign.Arena;
import java.lang.foreign.SymbolLookup;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;

/** Loads the library that lies in the jar, or the one that the property quantjit.library names. */
final class NativeLibrary {
  private static final boolean ON_WINDOWS = System.getProperty("os.name").startsWith("Windows");
  private static final String FILE = System.mapLibraryName("quantjit");
  private static final String RESOURCE = (ON_WINDOWS ? "windows" : "linux") + "-x86-64/" + FILE;
  private static final String FOLDER_PREFIX = "quantjit-unpacked-";

  private NativeLibrary() {}

  static SymbolLookup load() {
    String system = System.getProperty("os.name") + " on " + System.getProperty("os.arch");
    if (!system.matches("(Linux|Windows.*) on amd64")) {
      throw new UnsatisfiedLinkError(
          "quantjit needs Linux or Windows on x86-64, and this is " + system);
    }
    String given = System.getProperty("quantjit.library");
    try {
      return given != null ? open(Path.of(given)) : openFromJar();
    } catch (IOException | IllegalArgumentException cause) {
      UnsatisfiedLinkError error = new UnsatisfiedLinkError("cannot load quantjit's library ("
          + cause.getMessage() + "); set java.io.tmpdir to a folder "
          + "that allows programs, or quantjit.library to the path of " + FILE);
      error.initCause(cause);
      throw error;
    }
  }

  private static SymbolLookup openFromJar() throws IOException {
    Path folder = Files.createTempDirectory(FOLDER_PREFIX);
    Path copy = folder.resolve(FILE);
    try (InputStream stored = NativeLibrary.class.getResourceAsStream(RESOURCE)) {
      if (stored == null)
        throw new IOException("the jar lacks " + RESOURCE + ", so it is for another system");
      Files.copy(stored, copy);
      return open(copy);
    } finally {
      remove(folder.toFile());
      if (ON_WINDOWS) removeOldCopies(folder.getParent().toFile());
    }
  }

  private static void remove(File folder) {
    new File(folder, FILE).delete();
    folder.delete();
  }

  // Windows keeps a library while it is loaded, so a later process has to remove it. A young copy
  // may be about to be loaded.
  private static void removeOldCopies(File parent) {
    long longAgo = Instant.now().minus(Duration.ofMinutes(10)).toEpochMilli();
    File[] old = parent.listFiles(
        folder -> folder.getName().startsWith(FOLDER_PREFIX) && folder.lastModified() < longAgo);
    if (old == null) return;
    for (File folder : old) remove(folder);
  }

  @SuppressWarnings("restricted")
  private static SymbolLookup open(Path path) {
    return SymbolLookup.libraryLookup(path, Arena.global());
  }
}
