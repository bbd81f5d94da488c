package gavel.spark.store;

import gavel.spark.rule.Paths;
import java.io.IOException;
import java.io.OutputStream;
import java.io.RandomAccessFile;
import java.io.UncheckedIOException;
import java.nio.channels.FileChannel;
import java.nio.file.DirectoryNotEmptyException;
import java.nio.file.DirectoryStream;
import java.nio.file.FileSystemException;
import java.nio.file.Files;
import java.nio.file.LinkOption;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.StandardOpenOption;
import java.nio.file.attribute.PosixFileAttributeView;
import java.nio.file.attribute.PosixFileAttributes;
import java.util.Map;
import java.util.TreeMap;

/**
 * The local file system, without Hadoop. Hadoop's rename falls back on a copy that creates the target's directory, so a deposed
 * driver's rename could succeed. Hadoop's checksum files are ordinary files here.
 */
public final class LocalStore implements Store {
  private static final int DELETE_TRIES = 100;

  /** Whether a directory exists, on another device than its parent. */
  public static boolean onAnotherDevice(String directory) {
    Path path = Path.of(directory);
    try {
      return Files.exists(path)
          && !Files.getAttribute(path, "unix:dev").equals(Files.getAttribute(path.getParent(), "unix:dev"));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Override
  public long size(String path) throws IOException {
    try {
      return Files.size(Path.of(path));
    } catch (NoSuchFileException e) {
      return MISSING;
    }
  }

  @Override
  public boolean isLink(String path) {
    return Files.isSymbolicLink(Path.of(path));
  }

  @Override
  public Map<String, Boolean> list(String directory) throws IOException {
    Map<String, Boolean> names = new TreeMap<>();
    try (DirectoryStream<Path> entries = Files.newDirectoryStream(Path.of(directory))) {
      for (Path entry : entries) {
        // A link is a file, so that an overwrite never reaches outside its directory.
        names.put(entry.getFileName().toString(), Files.isDirectory(entry, LinkOption.NOFOLLOW_LINKS));
      }
    } catch (NoSuchFileException e) {
      return Map.of();
    }
    return names;
  }

  @Override
  public byte[] read(String path) throws IOException {
    return Files.readAllBytes(Path.of(path));
  }

  @Override
  public Reader open(String path) throws IOException {
    RandomAccessFile file = new RandomAccessFile(path, "r");
    return new Reader() {
      @Override
      public void readFully(long position, byte[] into) throws IOException {
        file.seek(position);
        file.readFully(into);
      }

      @Override
      public void close() throws IOException {
        file.close();
      }
    };
  }

  @Override
  public OutputStream create(String path) throws IOException {
    return Files.newOutputStream(Path.of(path), StandardOpenOption.CREATE_NEW);
  }

  @Override
  public void write(String path, byte[] content) throws IOException {
    Files.write(Path.of(path), content);
    sync(path);
  }

  /** Uses a rename, which fails if the target directory has a file. That needs no hard links, which some file systems lack. */
  @Override
  public void createIfAbsent(String path, byte[] content, String draft) throws IOException {
    String directory = Paths.parent(path);
    String siblings = Paths.parent(directory);
    makeDirectories(siblings);
    writeDurably(draft + "/" + Store.name(path), content, draft);
    try {
      rename(draft, directory);
    } catch (FileSystemException e) {
      deleteTree(draft);
      if (!exists(path)) {
        throw e;
      }
    }
    sync(siblings);
    sync(Paths.parent(siblings));
  }

  @Override
  public void makeDirectories(String directory) throws IOException {
    if (!Files.isDirectory(Path.of(directory))) {
      Files.createDirectories(Path.of(directory));
    }
  }

  @Override
  public boolean rename(String source, String target) throws IOException {
    try {
      Files.move(Path.of(source), Path.of(target), StandardCopyOption.ATOMIC_MOVE);
      return true;
    } catch (NoSuchFileException e) {
      return false;
    }
  }

  @Override
  public void sync(String path) throws IOException {
    try (FileChannel channel = FileChannel.open(Path.of(path))) {
      channel.force(true);
    }
  }

  @Override
  public void delete(String file) throws IOException {
    Files.deleteIfExists(Path.of(file));
  }

  @Override
  public void copyAccess(String model, String directory) throws IOException {
    PosixFileAttributes access = Files.readAttributes(Path.of(model), PosixFileAttributes.class);
    Files.setPosixFilePermissions(Path.of(directory), access.permissions());
    Files.getFileAttributeView(Path.of(directory), PosixFileAttributeView.class).setGroup(access.group());
  }

  @Override
  public void deleteTree(String directory) throws IOException {
    // Another process may still be adding files.
    for (int tries = 0; tries < DELETE_TRIES; tries++) {
      for (Map.Entry<String, Boolean> entry : list(directory).entrySet()) {
        if (entry.getValue()) {
          deleteTree(directory + "/" + entry.getKey());
        } else {
          Files.deleteIfExists(Path.of(directory, entry.getKey()));
        }
      }
      if (deleteIfEmpty(directory)) {
        return;
      }
    }
    throw new DirectoryNotEmptyException(directory);
  }

  @Override
  public boolean deleteIfEmpty(String directory) throws IOException {
    try {
      // A later job may have put a file or a link under this name.
      if (Files.isSymbolicLink(Path.of(directory)) || Files.isRegularFile(Path.of(directory))) {
        return false;
      }
      Files.deleteIfExists(Path.of(directory));
      return true;
    } catch (DirectoryNotEmptyException e) {
      return false;
    }
  }
}
