package gavel.spark.write;

import com.fasterxml.jackson.databind.JsonNode;
import gavel.spark.client.Client;
import gavel.spark.client.Lease;
import java.io.IOException;
import java.net.URI;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The job's writes, by this driver and earlier ones. Each is a stage, numbered in the order of first starts.
 *
 * <p>Spark gives a write no lasting name, so one is recognized by its output directory and its {@link Shape}. Among
 * equals, order decides: each write that succeeds uses up one entry, and one that fails gives its entry back.
 */
final class Ledger {
  private static final Logger LOG = LoggerFactory.getLogger(Ledger.class);
  private static final String PREFIX = "write-";
  /** Ends a stored shape if the order of the writes that have it says nothing. */
  private static final String DISORDERED = "!";
  /** The tags of the writes that this process has made or skipped, under any SparkContext. */
  private static final Set<String> MET_HERE = ConcurrentHashMap.newKeySet();

  /** One write. Its fields are the ledger's, or those of the thread that has claimed it. */
  static final class Entry {
    final int number;
    final Stage stage;
    private final String place;
    private String shape;
    /** Null until it is finished. */
    private volatile Receipt receipt;
    /** Set from just before it may be sealed until it is finished. */
    private Plan sealing;
    private boolean disordered;
    private boolean ofEarlierContext;
    private boolean started;
    private boolean aborted;
    private volatile boolean claimed;
    private volatile boolean publishedHere;

    private Entry(Lease lease, int number, String place, String shape) {
      this.number = number;
      this.stage = new Stage(lease, PREFIX + number);
      this.place = place;
      this.shape = shape;
    }

    Receipt receipt() {
      return receipt;
    }

    /** This driver published it, and the application has already come to it. */
    boolean doneHere() {
      return publishedHere && claimed;
    }

    boolean started() {
      return started;
    }

    /** The stage's fingerprint, which also tells the next driver which write this is. */
    String fingerprint(String ofPlan) {
      return place + " " + shape + (disordered ? DISORDERED : "") + " " + ofPlan;
    }

    void start(int stageAttempt, int partitions, String fingerprint, boolean reset) {
      stage.start(stageAttempt, partitions, fingerprint(fingerprint), reset);
      started = true;
    }

    void publish(Plan plan, Store store, Layout layout) throws IOException {
      sealing = plan;
      receipt = new Publisher(stage, store, layout).publish(plan);
      sealing = null;
      publishedHere = true;
      MET_HERE.add(stage.tag());
    }
  }

  private final Lease lease;
  private final TreeMap<Integer, Entry> entries = new TreeMap<>();

  Ledger(Lease lease) throws IOException {
    this.lease = lease;
    for (JsonNode page : lease.client().pages("ListStages", Client.object().put("job", lease.job()))) {
      for (JsonNode summary : page.path("stages")) {
        String name = summary.path("stage").asText();
        if (name.matches(PREFIX + "\\d{1,9}")) {
          JsonNode stage = new Stage(lease, name).describe();
          String[] words = (stage.path("fingerprint").asText() + "  ").split(" ", -1);
          Entry entry = new Entry(lease, Integer.parseInt(name.substring(PREFIX.length())), words[0],
              words[1].replace(DISORDERED, ""));
          entry.disordered = words[1].endsWith(DISORDERED);
          entry.ofEarlierContext = MET_HERE.contains(entry.stage.tag());
          entry.started = true;
          update(entry, stage);
          entries.put(entry.number, entry);
        }
      }
    }
  }

  private static void update(Entry entry, JsonNode stage) throws IOException {
    switch (stage.path("state").asText()) {
      case Stage.OPEN -> { }
      case Stage.SEALED -> entry.sealing = Codec.decode(stage.path("plan").binaryValue(), Plan.class);
      case Stage.PUBLISHED -> {
        entry.receipt = Codec.decode(stage.path("result").binaryValue(), Receipt.class);
        entry.sealing = null;
      }
      default -> {
        entry.aborted = true;
        entry.sealing = null;
      }
    }
  }

  /** Finishes every interrupted publish, so that each write is either finished or has not touched its output. */
  synchronized void recover(Configuration conf) throws IOException {
    for (Entry entry : entries.values()) {
      if (!entry.claimed && entry.sealing != null) {
        update(entry, entry.stage.describe());
      }
      if (!entry.claimed && entry.sealing != null) {
        Path output = new Path(URI.create(entry.sealing.output()));
        LOG.warn("Gavel is finishing the interrupted publish of {}", output);
        entry.publish(entry.sealing, Store.of(output, conf), Layout.of(output, entry.stage.tag()));
      }
    }
  }

  /** Claims the finished write that this one is a repetition of, if there is one. */
  synchronized Optional<Entry> claimFinished(Path output, String shape, Doubt onChanged, Doubt onNewContext) {
    List<Entry> candidates = new ArrayList<>(unclaimed(output, entry -> entry.receipt != null && !repeated(entry)));
    candidates.sort(Comparator.comparing(this::original));
    // A loop that starts a SparkContext for each write looks just like one that tries its application again.
    if (onNewContext == Doubt.FAIL && candidates.stream().anyMatch(e -> e.ofEarlierContext && e.shape.equals(shape))) {
      throw doubt(output, "under an earlier SparkContext of this process", Doubt.NEW_CONTEXT);
    }
    candidates.removeIf(entry -> entry.ofEarlierContext && onNewContext != Doubt.SKIP);

    Optional<Entry> found = candidates.stream().filter(entry -> entry.shape.equals(shape)).findFirst();
    boolean unsure = found.isPresent() && isDisordered(output, shape);
    if (unsure || (found.isEmpty() && !candidates.isEmpty())) {
      found = switch (onChanged) {
        case FAIL -> throw doubt(output, unsure ? "but cannot tell it from another that failed or ran beside it"
            : "but with another query than this one", Doubt.CHANGED_WRITE);
        case SKIP -> found.or(() -> Optional.of(candidates.get(0)));
        case RUN -> Optional.empty();
      };
    }
    found.ifPresent(entry -> {
      entry.claimed = true;
      MET_HERE.add(entry.stage.tag());
    });
    return found;
  }

  private IllegalStateException doubt(Path output, String how, String setting) {
    return new IllegalStateException("Gavel job " + lease.job() + " has already finished a write to " + output + ", " + how
        + ". Set " + setting + " to skip if they are the same write, or to run if this is another");
  }

  /** A write that was repeated keeps its place in the order. */
  private int original(Entry entry) {
    return entry.receipt.repeats() == Receipt.NONE ? entry.number : original(entries.get(entry.receipt.repeats()));
  }

  private Stream<Entry> alike(Path output, String shape) {
    String place = place(output);
    return entries.values().stream().filter(entry -> entry.place.equals(place) && entry.shape.equals(shape));
  }

  private boolean isDisordered(Path output, String shape) {
    return alike(output, shape).anyMatch(entry -> entry.disordered);
  }

  /** Claims an unfinished write to that directory, one of the same shape if possible, or else a new entry. */
  synchronized Entry claimUnfinished(Path output, String shape) {
    if (lease.finished()) {
      throw new IllegalStateException("Gavel job " + lease.job() + " has finished, and takes no new write to " + output);
    }
    if (!unclaimed(output, entry -> entry.aborted).isEmpty()) {
      throw new IllegalStateException("A write of Gavel job " + lease.job() + " to " + output
          + " was aborted, perhaps half published. Check that directory, and use a new job name");
    }
    Entry entry = unclaimed(output, open -> open.receipt == null && open.sealing == null).stream()
        .min(Comparator.comparing(open -> !open.shape.equals(shape)))
        .orElseGet(() -> new Entry(lease, entries.isEmpty() ? 0 : entries.lastKey() + 1, place(output), shape));
    entry.disordered = isDisordered(output, shape)
        || (Shape.isBlind(shape) && alike(output, shape).anyMatch(other -> other.claimed && other.receipt == null));
    entries.put(entry.number, entry);
    entry.shape = shape;
    entry.claimed = true;
    return entry;
  }

  /** For a write that failed, so that a retry continues it. */
  synchronized void release(Entry entry) {
    entry.claimed = false;
    entry.disordered |= Shape.isBlind(entry.shape); // The next such write may be a retry, or another.
  }

  /** How many of a write's files the job's later writes removed. */
  synchronized long replaced(Entry entry) {
    return entries.values().stream().filter(other -> other.receipt != null)
        .mapToLong(other -> other.receipt.replaced().getOrDefault(entry.number, 0L)).sum();
  }

  synchronized Map<String, Entry> byTag() {
    Map<String, Entry> byTag = new TreeMap<>();
    entries.values().forEach(entry -> byTag.put(entry.stage.tag(), entry));
    return byTag;
  }

  private boolean repeated(Entry entry) {
    return entries.tailMap(entry.number, false).values().stream()
        .anyMatch(other -> other.receipt != null && other.receipt.repeats() == entry.number);
  }

  private List<Entry> unclaimed(Path output, Predicate<Entry> wanted) {
    String place = place(output);
    return entries.values().stream().filter(entry -> !entry.claimed && entry.place.equals(place)).filter(wanted).toList();
  }

  private static String place(Path output) {
    return Codec.digest(output.toUri().getScheme() + " " + output.toUri().getAuthority() + " " + output.toUri().getPath());
  }
}
