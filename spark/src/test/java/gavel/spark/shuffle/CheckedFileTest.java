package gavel.spark.shuffle;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import gavel.spark.store.LocalStore;
import gavel.spark.store.Store;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Random;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class CheckedFileTest {
  private final byte[] content = new byte[10_000];
  @TempDir
  private Path directory;

  @BeforeEach
  void write() throws IOException {
    new Random(1).nextBytes(content);
    file("a").write(new ByteArrayInputStream(content));
  }

  private CheckedFile file(String name) {
    return new CheckedFile(new LocalStore(), directory.resolve(name).toString());
  }

  private byte[] read(String name, int from, int to) throws IOException {
    try (Store.Reader reader = file(name).open()) {
      return file(name).read(reader, from, to - from);
    }
  }

  @Test
  void readsAnyRange() throws IOException {
    int[] places = {0, 1, 4091, 4092, 4093, 4096, 8184, 9999, 10_000};
    for (int from : places) {
      for (int to : Arrays.stream(places).filter(place -> place >= from).toArray()) {
        assertArrayEquals(Arrays.copyOfRange(content, from, to), read("a", from, to));
      }
    }
  }

  @Test
  void refusesAChangeOfAnyByte() throws IOException {
    byte[] stored = Files.readAllBytes(directory.resolve("a"));
    for (int at = 0; at < stored.length; at += 7) {
      stored[at] ^= 1;
      Files.write(directory.resolve("a"), stored);
      assertThrows(IOException.class, () -> read("a", 0, content.length));
      stored[at] ^= 1;
    }
  }

  @Test
  void refusesAnotherFileAMovedPageAndAnEnd() throws IOException {
    byte[] stored = Files.readAllBytes(directory.resolve("a"));
    Files.write(directory.resolve("b"), stored);
    assertThrows(IOException.class, () -> read("b", 0, 1));
    Files.write(directory.resolve("a"), Arrays.copyOfRange(stored, 4096, 8192));
    assertThrows(IOException.class, () -> read("a", 0, 1));
    assertThrows(IOException.class, () -> read("a", 5000, 5001));
  }
}
