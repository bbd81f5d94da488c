package gavel.spark.shuffle;

import gavel.spark.rule.Paths;
import gavel.spark.store.Store;
import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.zip.CRC32C;
import org.apache.commons.io.IOUtils;

/**
 * A file whose every read is verified. It is a row of 4 KiB pages, each ending in a CRC of its content, its number and
 * the file's name. So a page from another place or another file is refused too. The last page is padded with zeros.
 */
final class CheckedFile {
  private static final int PAGE_BYTES = 4096;
  private static final int CONTENT_BYTES = PAGE_BYTES - Integer.BYTES;
  private static final int BUFFER_BYTES = 64 << 10;

  private final Store store;
  private final String path;
  private final byte[] name;

  CheckedFile(Store store, String path) {
    this.store = store;
    this.path = path;
    this.name = (Store.name(Paths.parent(path)) + "/" + Store.name(path)).getBytes(StandardCharsets.UTF_8);
  }

  /** Writes the file, and returns its size. It is not synced, since damage from a power cut only makes its task run again. */
  long write(InputStream content) throws IOException {
    byte[] page = new byte[PAGE_BYTES];
    long pages = 0;
    InputStream in = IOUtils.buffer(content, BUFFER_BYTES);
    try (OutputStream out = new BufferedOutputStream(store.create(path), BUFFER_BYTES)) {
      for (int read = in.readNBytes(page, 0, CONTENT_BYTES); read > 0; read = in.readNBytes(page, 0, CONTENT_BYTES)) {
        Arrays.fill(page, read, CONTENT_BYTES, (byte) 0);
        ByteBuffer.wrap(page).putInt(CONTENT_BYTES, crc(pages++, page, 0));
        out.write(page);
      }
    }
    return pages * PAGE_BYTES;
  }

  Store.Reader open() throws IOException {
    return store.open(path);
  }

  /** {@code position} counts bytes of content, without the CRCs. */
  byte[] read(Store.Reader file, long position, int length) throws IOException {
    long first = position / CONTENT_BYTES;
    int skip = (int) (position % CONTENT_BYTES);
    int count = length == 0 ? 0 : (skip + length - 1) / CONTENT_BYTES + 1;
    byte[] pages = new byte[count * PAGE_BYTES];
    file.readFully(first * PAGE_BYTES, pages);
    ByteBuffer content = ByteBuffer.allocate(length);
    for (int i = 0; i < count; i++, skip = 0) {
      int start = i * PAGE_BYTES;
      if (ByteBuffer.wrap(pages).getInt(start + CONTENT_BYTES) != crc(first + i, pages, start)) {
        throw new IOException("page " + (first + i) + " fails its checksum");
      }
      content.put(pages, start + skip, Math.min(CONTENT_BYTES - skip, content.remaining()));
    }
    return content.array();
  }

  private int crc(long number, byte[] pages, int start) {
    CRC32C crc = new CRC32C();
    crc.update(name);
    crc.update(ByteBuffer.allocate(Long.BYTES).putLong(0, number));
    crc.update(pages, start, CONTENT_BYTES);
    return (int) crc.getValue();
  }
}
