package gavel.spark.publish;

import gavel.spark.s3.Bucket.Part;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import org.apache.commons.collections4.ListUtils;

/**
 * A file that is complete and durable, and that readers of the output cannot see yet.
 *
 * @param name its path in the output
 * @param sha256 null if it is checked by its size alone
 * @param upload null on a file system
 * @param attempt its directory in staging. Null in a stored manifest, whose slot names the attempt
 */
public record StagedFile(String name, long size, String sha256, Upload upload, String attempt) {
  /** The nonce is also in the object's metadata. It is null if no other upload can ever have the same key. */
  public record Upload(String id, List<Part> parts, String nonce) {
    public Upload {
      parts = ListUtils.emptyIfNull(parts);
    }
  }

  public StagedFile {
    requireInside(name);
    if (attempt != null) {
      requireInside(attempt);
    }
  }

  StagedFile(String name, long size, Upload upload) {
    this(name, size, null, upload, null);
  }

  StagedFile of(String itsAttempt) {
    return new StagedFile(name, size, sha256, upload, itsAttempt);
  }

  /** Records are read from the store, and must not lead a driver out of its output. */
  static void requireInside(String name) {
    if (name == null || !Collections.disjoint(List.of(name.split("/", -1)), Set.of("", ".", ".."))) {
      throw new IllegalArgumentException("The name \"" + name + "\" is not a plain path inside the output");
    }
  }
}
