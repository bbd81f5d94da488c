package gavel.spark.write;

import com.fasterxml.jackson.databind.JsonNode;
import gavel.spark.client.Client;
import gavel.spark.client.Journal.Wait;
import gavel.spark.client.Lease;
import gavel.spark.publish.Destination;
import gavel.spark.publish.Layout;
import gavel.spark.publish.Plan;
import gavel.spark.publish.Publisher;
import gavel.spark.publish.WithdrawnException;
import gavel.spark.rule.Digest;
import gavel.spark.rule.Finished;
import gavel.spark.rule.History;
import gavel.spark.shuffle.ShuffleDirectory;
import gavel.spark.stage.Codec;
import gavel.spark.stage.CommitContext;
import gavel.spark.stage.Stage;
import java.io.IOException;
import java.net.URI;
import java.util.List;
import java.util.Optional;
import java.util.TreeMap;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The job's writes, by this driver and earlier ones. Each is a stage, numbered in the order of first starts. */
final class Ledger {
  private static final Logger LOG = LoggerFactory.getLogger(Ledger.class);
  private static final Pattern STAGE_NAME = Pattern.compile(Entry.PREFIX + "(\\d{1,9})(?:/(.+))?");

  private final Lease lease;
  private final Function<Stage, CommitContext> commitContexts;
  private final TreeMap<Integer, Entry> entries = new TreeMap<>();
  private final History history = new History();

  Ledger(Lease lease, Function<Stage, CommitContext> commitContexts) throws IOException {
    this.commitContexts = commitContexts;
    this.lease = lease;
    for (JsonNode page : lease.client().pages("ListStages", Client.object().put("job", lease.job()))) {
      for (JsonNode summary : page.path("stages")) {
        Matcher name = STAGE_NAME.matcher(summary.path("stage").asText());
        if (!name.matches()) {
          continue;
        }
        int number = Integer.parseInt(name.group(1));
        // Stages are listed by name, so a write's own comes before its parts.
        if (name.group(2) == null) {
          entries.put(number, Entry.load(lease, number, commitContexts));
        } else if (entries.containsKey(number) && summary.path("state").asText().equals(Stage.OPEN)) {
          entries.get(number).parts.add(name.group(2));
        }
      }
    }
    finished().forEach(history::add);
  }

  static String place(Path output) {
    return Digest.of(output.toUri().getScheme() + " " + output.toUri().getAuthority() + " " + output.toUri().getPath());
  }

  synchronized boolean isEmpty() {
    return entries.isEmpty();
  }

  synchronized List<Finished> finished() {
    return entries.values().stream().filter(entry -> entry.receipt != null).map(Entry::finished).toList();
  }

  /** Reads or changes the history, while no other thread does. */
  synchronized <T> T withHistory(Function<History, T> action) {
    return action.apply(history);
  }

  synchronized void changeHistory(Consumer<History> action) {
    action.accept(history);
  }

  synchronized Entry entry(Finished write) {
    return entries.get(write.number());
  }

  /** Finishes every interrupted publish, so that each write is either finished or has not touched its output. */
  synchronized void recover(Configuration conf) throws IOException {
    for (Entry entry : entries.values()) {
      if (entry.reserved || entry.sealing == null) {
        continue;
      }
      entry.update(entry.stage.describe());
      if (entry.receipt != null) {
        history.add(entry.finished());
      } else if (entry.sealing != null) {
        Path output = new Path(URI.create(entry.sealing.output()));
        lease.journal().warn(LOG, "Gavel is finishing the interrupted publish of {}", output);
        try {
          publish(entry, entry.sealing, Destination.of(output, conf), false);
        } catch (WithdrawnException e) {
          LOG.warn("{}. It is made again when the application comes to it", e.getMessage());
        }
      }
    }
    entries.values().stream().filter(entry -> !entry.reserved).forEach(entry -> removeLeftovers(entry, conf));
  }

  /** Removes a write's saved shuffles and notes, unless it may still be resumed. */
  void removeLeftovers(Entry entry, Configuration conf) {
    try {
      if (!entry.open() && entry.sealing == null) {
        // Delete the files before ending the stages that name them, so that the next driver can finish the removal.
        ShuffleDirectory.delete(entry.parts, conf);
        entry.parts.end();
      }
    } catch (IOException | RuntimeException e) {
      LOG.warn("Gavel could not remove the saved shuffles of {}, which are no longer needed: {}", entry.stage.name(),
          e.toString());
    }
  }

  void publish(Entry entry, Plan plan, Destination destination, boolean winnersJustChecked) throws IOException {
    entry.sealing = plan;
    Receipt receipt;
    lease.journal().waitForPublishing(new Wait(destination.path() + " to be published", System.nanoTime()));
    try {
      receipt = Codec.decode(new Publisher(entry.stage, destination).publish(plan, winnersJustChecked), Receipt.class);
    } catch (WithdrawnException e) {
      synchronized (this) {
        entry.abandoned = true;
        entry.sealing = null;
      }
      throw e;
    } finally {
      lease.journal().waitForPublishing(null);
    }
    synchronized (this) {
      entry.receipt = receipt;
      entry.sealing = null;
      entry.publishedHere = true;
      history.add(entry.finished());
    }
  }

  /**
   * Reserves an open stage for that directory, or else a new one. A stage of another likeness is taken only with
   * {@code anyLikeness}, for a write that repeats no finished one. A repeated write would destroy the work of the write that was
   * interrupted.
   */
  synchronized Entry reserveUnfinished(Path output, String likeness, boolean anyLikeness) {
    if (lease.finished()) {
      throw new IllegalStateException("Gavel job " + lease.job() + " has finished, and takes no new write to " + output);
    }
    String place = place(output);
    List<Entry> here = entries.values().stream().filter(entry -> !entry.reserved && entry.place.equals(place)).toList();
    if (here.stream().anyMatch(entry -> entry.aborted)) {
      throw new IllegalStateException("A write of Gavel job " + lease.job() + " to " + output
          + " was aborted, perhaps half published. Check that directory, and use a new job name");
    }
    List<Entry> open = here.stream().filter(Entry::open).toList();
    Entry entry = open.stream().filter(one -> one.likeness.equals(likeness)).findFirst()
        .or(() -> anyLikeness ? open.stream().findFirst() : Optional.empty())
        .orElseGet(() -> new Entry(lease, entries.isEmpty() ? 0 : entries.lastKey() + 1, place, commitContexts));
    entries.put(entry.number, entry);
    entry.likeness = likeness;
    entry.reserved = true;
    return entry;
  }

  /** Sweeps the staging of abandoned writes, since the last driver may have died between ending one and sweeping it. */
  synchronized void sweepAbandoned(Destination destination) {
    String place = place(destination.path());
    for (Entry entry : entries.values()) {
      if (entry.abandoned && !entry.swept && entry.place.equals(place)) {
        destination.sweep(Layout.of(destination.path(), entry.stage.tag()));
        entry.swept = true;
      }
    }
  }

  /** Frees the entry of a write that failed, so that a retry can reserve and continue it. */
  synchronized void release(Entry entry) {
    entry.reserved = false;
  }

  /** Ends a stage with nothing to publish, as when a write was computed only to be compared. */
  void abandon(Entry entry) {
    entry.stage.abandon();
    entry.abandoned = true;
  }
}
