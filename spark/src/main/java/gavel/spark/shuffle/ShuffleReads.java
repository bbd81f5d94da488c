package gavel.spark.shuffle;

import gavel.spark.store.Store;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Future;
import org.apache.spark.TaskContext;
import org.apache.spark.executor.TempShuffleReadMetrics;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.storage.ShuffleBlockBatchId;
import org.apache.spark.util.ThreadUtils;

/**
 * One task's reads of one shuffle's saved outputs. Spark asks for all the blocks at once and then reads them in that
 * order, so the next few are loaded meanwhile.
 */
final class ShuffleReads {
  private static final int BLOCKS_AHEAD = 8;
  private static final int PIECE_BYTES = 1 << 20;
  private static final ExecutorService LOADERS = ThreadUtils.newDaemonCachedThreadPool("gavel-shuffle-read");

  private final TaskContext task;
  private final ShuffleFiles files;
  private final Set<Block> notStarted = new LinkedHashSet<>();
  private int ahead;
  private TempShuffleReadMetrics metrics;

  ShuffleReads(TaskContext task, ShuffleFiles files) {
    this.task = task;
    this.files = files;
  }

  synchronized ManagedBuffer add(ShuffleBlockBatchId id) {
    if (metrics == null) {
      metrics = task.taskMetrics().createTempShuffleReadMetrics();
    }
    Block block = new Block(id);
    notStarted.add(block);
    return block;
  }

  private synchronized Future<Piece> take(Block block) throws IOException {
    // A task that reads the shuffle twice may begin with the later blocks.
    if (notStarted.remove(block)) {
      block.start();
    } else {
      ahead--;
    }
    for (Iterator<Block> next = notStarted.iterator(); next.hasNext() && ahead < BLOCKS_AHEAD; ahead++) {
      next.next().start();
      next.remove();
    }
    Future<Piece> first = block.first;
    block.first = null;
    return first;
  }

  /** Some bytes of a block, and the range of the file's content that is left. */
  private record Piece(byte[] bytes, long next, long end) {
    static Piece read(CheckedFile file, Store.Reader reader, long start, long end) throws IOException {
      int length = (int) Math.min(PIECE_BYTES, end - start);
      return new Piece(file.read(reader, start, length), start + length, end);
    }
  }

  private static final class Pieces extends InputStream {
    private final CheckedFile file;
    private final String path;
    private Piece piece;
    private ByteArrayInputStream bytes;

    Pieces(CheckedFile file, String path, Piece first) {
      this.file = file;
      this.path = path;
      this.piece = first;
      this.bytes = new ByteArrayInputStream(first.bytes());
    }

    @Override
    public int read() {
      return current().read();
    }

    @Override
    public int read(byte[] into, int offset, int length) {
      return current().read(into, offset, length);
    }

    @Override
    public int available() {
      return current().available();
    }

    private ByteArrayInputStream current() {
      if (bytes.available() == 0 && piece.next() < piece.end()) {
        try (Store.Reader reader = file.open()) {
          piece = Piece.read(file, reader, piece.next(), piece.end());
        } catch (IOException e) {
          throw new UnusableOutput(path, e);
        }
        bytes = new ByteArrayInputStream(piece.bytes());
      }
      return bytes;
    }
  }

  /** Implements only what Spark's reader of local blocks needs, which is a stream. */
  private final class Block extends ManagedBuffer {
    private final ShuffleBlockBatchId id;
    private CheckedFile file;
    private Future<Piece> first;

    Block(ShuffleBlockBatchId id) {
      this.id = id;
    }

    void start() throws IOException {
      // Get the store in the task's thread, which has the user's credentials.
      file = new CheckedFile(files.store(), files.path(id.mapId()));
      first = LOADERS.submit(() -> {
        try (Store.Reader reader = file.open()) {
          ByteBuffer offsets = ByteBuffer.wrap(file.read(reader, (long) id.startReduceId() * Long.BYTES,
              (id.endReduceId() - id.startReduceId() + 1) * Long.BYTES));
          return Piece.read(file, reader, files.indexBytes() + offsets.getLong(0),
              files.indexBytes() + offsets.getLong(offsets.limit() - Long.BYTES));
        }
      });
    }

    @Override
    public InputStream createInputStream() {
      try {
        Piece piece = take(this).get();
        metrics.incRemoteBytesRead(piece.bytes().length + piece.end() - piece.next());
        return new Pieces(file, files.path(id.mapId()), piece);
      } catch (IOException | ExecutionException e) {
        throw new UnusableOutput(files.path(id.mapId()), e instanceof IOException io ? io : new IOException(e.getCause()));
      } catch (InterruptedException e) {
        Thread.currentThread().interrupt();
        throw new IllegalStateException("Interrupted while reading " + files.path(id.mapId()), e);
      }
    }

    /**
     * A placeholder. Spark asks before any block is read, for its metrics and to refuse an empty one.
     * The real size is counted later.
     */
    @Override
    public long size() {
      return 1;
    }

    @Override
    public ManagedBuffer retain() {
      return this;
    }

    @Override
    public ManagedBuffer release() {
      return this;
    }

    @Override
    public ByteBuffer nioByteBuffer() {
      throw new UnsupportedOperationException();
    }

    @Override
    public Object convertToNetty() {
      throw new UnsupportedOperationException();
    }

    /** Only Spark 4 has this method. */
    public Object convertToNettyForSsl() {
      return convertToNetty();
    }
  }
}
