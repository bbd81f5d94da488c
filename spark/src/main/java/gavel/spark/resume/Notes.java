package gavel.spark.resume;

import gavel.spark.stage.Attempt;
import gavel.spark.stage.CommitContext;
import gavel.spark.stage.Parts;
import gavel.spark.stage.Stage;
import gavel.spark.stage.Stage.Winner;
import java.io.IOException;
import java.util.Arrays;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import org.apache.spark.util.ThreadUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * What a write's drivers chose, so that the next can choose the same: the clock, seeds, range bounds and the order of stages.
 * Each note is stored in a slot of a Gavel stage, and a later note replaces an earlier one of the same name.
 *
 * <p>A note that is lost costs only work, so nothing waits for one to be stored.
 */
final class Notes implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(Notes.class);
  private static final String STAGE = "notes-";
  /** The slots in each stage of notes. They are few, since they count as partitions wherever the job's progress is shown. */
  private static final int SLOTS = 16;
  /** Well below Gavel's limit for a manifest. */
  private static final int MAX_CHARACTERS = 512 << 10;

  record Note(String name, List<String> words) {}

  private final Parts parts;
  private final Map<String, List<String>> notes = new ConcurrentHashMap<>();
  private final ExecutorService sender = ThreadUtils.newDaemonSingleThreadExecutor("gavel-notes");
  /** Once the sender's thread runs, only it uses these three fields. */
  private CommitContext commitContext;
  private int next;
  private boolean failed;

  Notes(Parts parts) throws IOException {
    this.parts = parts;
    for (int page = 0; parts.has(STAGE + page); page++) {
      commitContext = parts.open(STAGE + page, SLOTS, "");
      next = page * SLOTS;
      for (Winner<Note> slot : parts.stage(STAGE + page).winners(Stage.OPEN, Note.class)) {
        notes.put(slot.manifest().name(), slot.manifest().words());
        next = page * SLOTS + slot.partition() + 1;
      }
    }
  }

  /** Null if there is none. */
  List<String> get(String name) {
    return notes.get(name);
  }

  /** Gives false if the note is too large to keep. */
  synchronized boolean put(String name, List<String> words) {
    if (words.stream().mapToLong(word -> word.length() + 1).sum() > MAX_CHARACTERS) {
      return false;
    }
    if (!words.equals(notes.put(name, words)) && !sender.isShutdown()) {
      sender.execute(() -> send(new Note(name, words)));
    }
    return true;
  }

  /** Null if there is none. */
  InternalRow[] getRows(String name, int columns) {
    List<String> words = get(name);
    return words == null ? null : words.stream().map(Base64.getDecoder()::decode).map(bytes -> {
      UnsafeRow row = new UnsafeRow(columns);
      row.pointTo(bytes, bytes.length);
      return row;
    }).toArray(InternalRow[]::new);
  }

  static List<String> words(InternalRow[] rows) {
    return Arrays.stream(rows).map(row -> Base64.getEncoder().encodeToString(((UnsafeRow) row).getBytes())).toList();
  }

  private void send(Note note) {
    if (failed) {
      return;
    }
    try {
      if (next % SLOTS == 0) {
        commitContext = parts.open(STAGE + next / SLOTS, SLOTS, "");
      }
      commitContext.commit(next++ % SLOTS, new Attempt(commitContext.epoch(), commitContext.stageAttempt(), 0), note, Note.class);
    } catch (IOException | RuntimeException e) {
      failed = true;
      LOG.warn("Gavel could not store a note, so a new driver may repeat more of this write: {}", e.toString());
    }
  }

  /** Waits for the notes that are on their way, which would otherwise open the stage after the write has ended. */
  @Override
  public synchronized void close() {
    CompletableFuture<Void> sent = CompletableFuture.runAsync(() -> { }, sender);
    sender.shutdown();
    sent.join();
  }
}
