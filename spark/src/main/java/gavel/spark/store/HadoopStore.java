package gavel.spark.store;

import gavel.spark.rule.Paths;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.PathIsNotEmptyDirectoryException;
import org.apache.hadoop.fs.RemoteIterator;

/** A Hadoop file system that renames as HDFS does. */
class HadoopStore implements Store {
  private final FileSystem fs;

  HadoopStore(FileSystem fs) {
    this.fs = fs;
  }

  private static Path at(String path) {
    return new Path(null, null, path);
  }

  @Override
  public long size(String path) throws IOException {
    try {
      return fs.getFileStatus(at(path)).getLen();
    } catch (FileNotFoundException e) {
      return MISSING;
    }
  }

  @Override
  public Map<String, Boolean> list(String directory) throws IOException {
    Map<String, Boolean> names = new TreeMap<>();
    try {
      for (FileStatus entry : fs.listStatus(at(directory))) {
        names.put(entry.getPath().getName(), entry.isDirectory());
      }
    } catch (FileNotFoundException e) {
      return Map.of();
    }
    return names;
  }

  @Override
  public List<String> firstNames(String directory, int limit) throws IOException {
    // Of Hadoop's file systems, only HDFS is known to list in order.
    if (!fs.getUri().getScheme().equals("hdfs")) {
      return Store.super.firstNames(directory, limit);
    }
    List<String> names = new ArrayList<>();
    try {
      for (RemoteIterator<FileStatus> all = fs.listStatusIterator(at(directory)); names.size() < limit && all.hasNext(); ) {
        names.add(all.next().getPath().getName());
      }
    } catch (FileNotFoundException e) {
      return List.of();
    }
    return names;
  }

  @Override
  public byte[] read(String path) throws IOException {
    try (InputStream in = fs.open(at(path))) {
      return in.readAllBytes();
    }
  }

  @Override
  public Reader open(String path) throws IOException {
    FSDataInputStream file = fs.open(at(path));
    return new Reader() {
      @Override
      public void readFully(long position, byte[] into) throws IOException {
        file.readFully(position, into);
      }

      @Override
      public void close() throws IOException {
        file.close();
      }
    };
  }

  @Override
  public OutputStream create(String path) throws IOException {
    return fs.createFile(at(path)).create().overwrite(false).build();
  }

  @Override
  public void write(String path, byte[] content) throws IOException {
    try (FSDataOutputStream out = fs.create(at(path), true)) {
      out.write(content);
      out.hsync();
    }
  }

  /** The rename's target is the parent. Given a directory that exists, Hadoop would move the draft into it and not fail. */
  @Override
  public void createIfAbsent(String path, byte[] content, String draft) throws IOException {
    String directory = Paths.parent(path);
    String drafted = draft + "/" + Store.name(directory);
    makeDirectories(Paths.parent(directory));
    write(drafted + "/" + Store.name(path), content);
    rename(drafted, Paths.parent(directory));
    deleteTree(draft);
  }

  @Override
  public void makeDirectories(String directory) throws IOException {
    if (!fs.mkdirs(at(directory))) {
      throw new IOException("Cannot create " + directory);
    }
  }

  @Override
  public boolean rename(String source, String target) throws IOException {
    try {
      return fs.rename(at(source), at(target));
    } catch (FileNotFoundException e) {
      return false;
    }
  }

  /** Nothing to do: names are in the NameNode's journal, and a closed file is on its replicas. */
  @Override
  public void sync(String path) {}

  @Override
  public void delete(String file) throws IOException {
    fs.delete(at(file), false);
  }

  @Override
  public void copyAccess(String model, String directory) throws IOException {
    FileStatus access = fs.getFileStatus(at(model));
    fs.setPermission(at(directory), access.getPermission());
    fs.setOwner(at(directory), null, access.getGroup());
  }

  @Override
  public void deleteTree(String directory) throws IOException {
    if (!fs.delete(at(directory), true) && exists(directory)) {
      throw new IOException("Cannot delete " + directory);
    }
  }

  @Override
  public boolean deleteIfEmpty(String directory) throws IOException {
    try {
      return list(directory).isEmpty() && fs.delete(at(directory), false);
    } catch (PathIsNotEmptyDirectoryException e) {
      return false;
    }
  }
}
