package gavel.spark.rule;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.HexFormat;
import java.util.stream.Stream;

/** Hashes texts and bytes. The digests are stored, so the way they are computed must never change. */
public final class Digest {
  private final MessageDigest sha256;

  public Digest() {
    try {
      sha256 = MessageDigest.getInstance("SHA-256");
    } catch (NoSuchAlgorithmException e) {
      throw new IllegalStateException(e);
    }
  }

  /** 24 hex digits. */
  public static String of(String text) {
    return HexFormat.of().formatHex(new Digest().sha256.digest(text.getBytes(StandardCharsets.UTF_8)), 0, 12);
  }

  /** The same in whatever order the texts come. */
  static long ofSet(Stream<String> texts) {
    MessageDigest sha256 = new Digest().sha256;
    return texts.mapToLong(text -> ByteBuffer.wrap(sha256.digest(text.getBytes(StandardCharsets.UTF_8))).getLong()).sum();
  }

  public void add(String word) {
    add(word.getBytes(StandardCharsets.UTF_8));
  }

  public void add(byte[] bytes) {
    sha256.update((bytes.length + ":").getBytes(StandardCharsets.UTF_8));
    sha256.update(bytes);
  }

  /** Ends the digest, and gives it as 64 hex digits. */
  public String finish() {
    return HexFormat.of().formatHex(sha256.digest());
  }
}
