package gavel.spark.store;

import gavel.spark.plan.Fields;
import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.ChecksumFileSystem;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.LocalFileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.io.nativeio.NativeIO;

/**
 * Hadoop's local file system, with the same files and permissions. Without its native library, as in PySpark, Hadoop
 * starts a chmod process for each file and directory that it creates, which costs milliseconds each time.
 */
public final class ForklessFileSystem extends LocalFileSystem {
  private static final String IMPLEMENTATION = "fs.file.impl";
  private static final String MODE = "unix:mode";
  private static final int SET_GROUP_ID = 02000;

  ForklessFileSystem() {
    super(new RawLocalFileSystem() {
      @Override
      public void setPermission(Path path, FsPermission permission) throws IOException {
        java.nio.file.Path file = pathToFile(path).toPath();
        // Like the chmod program, this keeps the bit that makes a shared directory pass on its group.
        int inherited = (int) Files.getAttribute(file, MODE) & SET_GROUP_ID;
        Files.setAttribute(file, MODE, inherited | permission.toShort());
      }
    });
  }

  /** Changes a task's own configuration, unless the application has chosen a file system or turned its checksums off. */
  public static void use(Configuration conf) throws IOException {
    if (!NativeIO.isAvailable() && conf.get(IMPLEMENTATION) == null
        && FileSystem.get(URI.create("file:///"), conf) instanceof LocalFileSystem shared
        && Fields.get(ChecksumFileSystem.class, shared, "writeChecksum").equals(true)) {
      conf.setClass(IMPLEMENTATION, ForklessFileSystem.class, FileSystem.class);
      // The cache is the whole JVM's: it would ignore this choice, or pass it on to other code.
      conf.setBoolean(IMPLEMENTATION + ".disable.cache", true);
    }
  }
}
