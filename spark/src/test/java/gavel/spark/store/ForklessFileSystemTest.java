package gavel.spark.store;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assumptions.assumeFalse;

import java.io.IOException;
import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Stream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.io.nativeio.NativeIO;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class ForklessFileSystemTest {
  @TempDir
  private Path directory;

  @BeforeEach
  void needsHadoopWithoutItsNativeLibrary() {
    assumeFalse(NativeIO.isAvailable());
  }

  @Test
  void leavesTheSameFilesAndModesAsHadoop() throws IOException {
    // Whatever is made in here inherits its group.
    Files.setAttribute(directory, "unix:mode", 02770);
    for (String umask : new String[] {"022", "007", "077"}) {
      Configuration stock = new Configuration();
      stock.set("fs.permissions.umask-mode", umask);
      stock.setBoolean("fs.file.impl.disable.cache", true);
      Configuration task = new Configuration(stock);
      ForklessFileSystem.use(task);
      assertEquals(write(stock, directory.resolve("stock" + umask)), write(task, directory.resolve("task" + umask)));
    }
  }

  @Test
  void servesOnlyTheTasksConfiguration() throws IOException {
    Configuration task = new Configuration();
    ForklessFileSystem.use(task);
    assertInstanceOf(ForklessFileSystem.class, FileSystem.getLocal(task));
    assertFalse(FileSystem.getLocal(new Configuration()) instanceof ForklessFileSystem);
    assertInstanceOf(ForklessFileSystem.class, FileSystem.getLocal(task));
  }

  @Test
  void keepsChecksumsOff() throws IOException {
    FileSystem shared = FileSystem.getLocal(new Configuration());
    shared.setWriteChecksum(false);
    try {
      Configuration task = new Configuration();
      ForklessFileSystem.use(task);
      write(task, directory);
      assertFalse(Files.exists(directory.resolve("day=1/.part.crc")));
    } finally {
      shared.setWriteChecksum(true);
    }
  }

  @Test
  void keepsTheApplicationsChoice() throws IOException {
    Configuration task = new Configuration();
    task.set("fs.file.impl", RawLocalFileSystem.class.getName());
    ForklessFileSystem.use(task);
    assertEquals(RawLocalFileSystem.class.getName(), task.get("fs.file.impl"));
  }

  /** Writes one file, and gives the mode and content of all that appeared. */
  private static Map<Path, String> write(Configuration conf, Path root) throws IOException {
    try (OutputStream out = FileSystem.getLocal(conf).create(new org.apache.hadoop.fs.Path(root + "/day=1/part"))) {
      out.write(1);
    }
    Map<Path, String> found = new TreeMap<>();
    try (Stream<Path> paths = Files.walk(root)) {
      for (Path path : paths.toList()) {
        found.put(root.relativize(path), Integer.toOctalString((int) Files.getAttribute(path, "unix:mode"))
            + (Files.isDirectory(path) ? "" : Arrays.toString(Files.readAllBytes(path))));
      }
    }
    return found;
  }
}
