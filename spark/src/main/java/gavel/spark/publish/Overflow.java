package gavel.spark.publish;

import gavel.spark.stage.Codec;
import gavel.spark.store.Store;
import java.io.IOException;
import org.apache.commons.codec.digest.DigestUtils;

/** Names a file in staging that holds a record too long for Gavel. The hash is null in the first release's plans. */
record Overflow(String file, String sha256) {
  private static final int MAX_PAYLOAD_BYTES = 1 << 20;

  /** Writes the record to a file if it is too long for Gavel. Returns null if it fits. */
  static Overflow ifTooLong(Object record, Store store, Layout layout) throws IOException {
    byte[] content = Codec.encode(record);
    if (content.length <= MAX_PAYLOAD_BYTES) {
      return null;
    }
    // A new name each time, so that no driver can change what a sealed plan names.
    Overflow overflow = new Overflow("overflow-" + Nonces.next(), DigestUtils.sha256Hex(content));
    store.write(layout.staging() + "/" + overflow.file, content);
    store.sync(layout.staging());
    return overflow;
  }

  <T> T read(Store store, Layout layout, Class<T> type) throws IOException {
    String path = layout.staging() + "/" + Store.name(file);
    byte[] content = store.readIfExists(path);
    if (content == null || (sha256 != null && !sha256.equals(DigestUtils.sha256Hex(content)))) {
      throw new LostException(path + " is gone or altered");
    }
    return Codec.decode(content, type);
  }
}
