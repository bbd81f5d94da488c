package gavel.spark.store;

import gavel.spark.rule.Paths;
import gavel.spark.s3.Bucket;
import java.io.IOException;
import java.util.List;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.apache.commons.lang3.StringUtils;
import org.apache.hadoop.fs.FileSystem;

/** A bucket that S3A serves. Where S3A would spend requests on imitating directories, this asks the bucket itself. */
public final class S3Store extends HadoopStore {
  private final FileSystem fs;
  private final Bucket bucket;

  public S3Store(FileSystem fs, Bucket bucket) {
    super(fs);
    this.fs = fs;
    this.bucket = bucket;
  }

  public static String key(String path) {
    return path.substring(1);
  }

  public FileSystem fileSystem() {
    return fs;
  }

  public Bucket bucket() {
    return bucket;
  }

  /** The keys under a directory, relative to it. Those that end in a slash are only directory markers. */
  private List<String> keysUnder(String directory, int limit) throws IOException {
    String prefix = key(directory + "/");
    return bucket.list(prefix, limit).stream().map(key -> key.substring(prefix.length())).toList();
  }

  @Override
  public List<String> files(String directory, Predicate<String> skipped) throws IOException {
    return keysUnder(directory, Integer.MAX_VALUE).stream().filter(name -> !name.isEmpty() && !name.endsWith("/"))
        .filter(name -> Stream.of(Paths.parent(name).split("/")).noneMatch(skipped)).toList();
  }

  @Override
  public List<String> firstNames(String directory, int limit) throws IOException {
    return keysUnder(directory, limit).stream().map(name -> StringUtils.substringBefore(name, "/")).distinct().toList();
  }

  @Override
  public byte[] read(String path) throws IOException {
    return bucket.get(key(path));
  }

  @Override
  public void write(String path, byte[] content) throws IOException {
    bucket.put(key(path), content);
  }

  @Override
  public void writeDurably(String path, byte[] content, String root) throws IOException {
    write(path, content);
  }

  @Override
  public void createIfAbsent(String path, byte[] content, String draft) throws IOException {
    bucket.putIfAbsent(key(path), content);
  }

  @Override
  public boolean rename(String source, String target) {
    throw new UnsupportedOperationException("S3 has no rename");
  }

  @Override
  public void delete(String file) throws IOException {
    bucket.delete(List.of(key(file)));
  }

  @Override
  public void deleteTree(String directory) throws IOException {
    bucket.delete(bucket.list(key(directory + "/"), Integer.MAX_VALUE));
  }

  @Override
  public boolean deleteIfEmpty(String directory) throws IOException {
    List<String> names = keysUnder(directory, 2);
    if (names.equals(List.of(""))) {
      bucket.delete(List.of(key(directory + "/")));
    }
    return names.stream().allMatch(String::isEmpty);
  }
}
