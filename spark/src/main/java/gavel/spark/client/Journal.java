package gavel.spark.client;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Objects;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.slf4j.helpers.MessageFormatter;

/**
 * Collects reports for the job's history and status, which are only for people to read. Only {@link #send} waits for Gavel, and a
 * report that cannot be sent fails nothing.
 */
public final class Journal {
  private static final Logger LOG = LoggerFactory.getLogger(Journal.class);
  /** Gavel's limits on a report. */
  private static final int TEXT_BYTES = 2048;
  private static final int NAME_BYTES = 512;
  private static final int ITEMS_OF_A_KIND = 50;
  private static final Duration SHORT_WAIT = Duration.ofSeconds(2);
  private static final Duration PATIENCE = Duration.ofSeconds(2);

  /** What the application is waiting for, and since when by {@link System#nanoTime}. */
  public record Wait(String text, long sinceNanos) {}

  private final Lease lease;
  /** Guards sequence and unanswered. It is held during a call to Gavel. */
  private final Object sending = new Object();
  private long sequence;
  private ObjectNode unanswered;

  private final Deque<ObjectNode> failures = new ArrayDeque<>();
  private final Deque<String> notes = new ArrayDeque<>();
  private String output;
  private Wait tasks;
  private Wait publishing;
  private Wait told;
  private String writeFailure;
  private String sparkJobFailure;

  Journal(Lease lease) {
    this.lease = lease;
  }

  /** Logs a warning, and adds it to the history. */
  public void warn(Logger log, String format, Object... arguments) {
    String text = MessageFormatter.basicArrayFormat(format, arguments);
    log.warn("{}", text);
    synchronized (this) {
      addKeepingLast(notes, shorten(text, TEXT_BYTES));
    }
  }

  public synchronized void attemptFailed(String stage, int partition, String host, String error) {
    addKeepingLast(failures, Client.object().put("stage", shorten(stage, NAME_BYTES)).put("partition", partition)
        .put("host", shorten(host, NAME_BYTES)).put("error", shorten(error, TEXT_BYTES)));
  }

  public synchronized void writeBegan(String path) {
    output = shorten(path, TEXT_BYTES);
  }

  /**
   * This and {@link #sparkJobEnded} take null for a success.
   * If the application ends next, the last error is reported as the run's failure.
   */
  public synchronized void writeEnded(String error) {
    writeFailure = error;
  }

  public synchronized void sparkJobEnded(String error) {
    sparkJobFailure = error;
  }

  /** This and {@link #waitForPublishing} take null when the wait is over. */
  public synchronized void waitForTasks(Wait wait) {
    tasks = wait;
  }

  public synchronized void waitForPublishing(Wait wait) {
    publishing = wait;
  }

  private static <T> void addKeepingLast(Deque<T> items, T item) {
    if (items.size() == ITEMS_OF_A_KIND) {
      items.removeFirst();
    }
    items.addLast(item);
  }

  /** Keeps both ends: the cause of a JVM's error comes first, and that of a Python one last. */
  static String shorten(String text, int maxBytes) {
    byte[] bytes = text.strip().getBytes(StandardCharsets.UTF_8);
    // The margin allows for a character that is cut in two. It decodes as up to three others, of three bytes each.
    int half = maxBytes / 2 - 16;
    return bytes.length <= maxBytes ? new String(bytes, StandardCharsets.UTF_8)
        : new String(bytes, 0, half, StandardCharsets.UTF_8) + " ... "
            + new String(bytes, bytes.length - half, half, StandardCharsets.UTF_8);
  }

  void send(boolean last) {
    synchronized (sending) {
      try {
        deliver();
        unanswered = next(last);
        deliver();
      } catch (UnreachableException e) {
        LOG.debug(e.getMessage());
      }
    }
  }

  private void deliver() {
    try {
      if (unanswered != null) {
        lease.client().call("ReportJob", unanswered, Duration.ZERO, PATIENCE);
      }
    } catch (RefusedException e) {
      LOG.debug(e.getMessage());
    }
    unanswered = null;
  }

  /** Builds the next report, or returns null if there is nothing new. */
  private synchronized ObjectNode next(boolean last) {
    ObjectNode news = Client.object();
    for (; !failures.isEmpty(); failures.removeFirst()) {
      news.withArray("failures").add(failures.getFirst());
    }
    for (; !notes.isEmpty(); notes.removeFirst()) {
      news.withArray("notes").add(notes.getFirst());
    }
    if (output != null) {
      news.put("output", output);
      output = null;
    }
    long now = System.nanoTime();
    Wait wait = Stream.of(publishing, tasks).filter(one -> one != null && now - one.sinceNanos() >= SHORT_WAIT.toNanos())
        .findFirst().orElse(null);
    if (!Objects.equals(wait, told)) {
      told = wait;
      news.set("wait", wait == null ? Client.object() : Client.object().put("text", shorten(wait.text(), TEXT_BYTES))
          .put("waited", Client.duration(Duration.ofNanos(now - wait.sinceNanos()))));
    }
    if (last) {
      Stream.of(writeFailure, sparkJobFailure).filter(Objects::nonNull).findFirst()
          .ifPresent(failure -> news.put("failure", shorten(failure, TEXT_BYTES)));
    }
    return news.isEmpty() ? null : lease.request().put("sequence", ++sequence).setAll(news);
  }
}
