package gavel.spark.write;

import com.fasterxml.jackson.databind.JsonNode;
import gavel.spark.client.Lease;
import gavel.spark.publish.Plan;
import gavel.spark.rule.Finished;
import gavel.spark.stage.Codec;
import gavel.spark.stage.CommitContext;
import gavel.spark.stage.Parts;
import gavel.spark.stage.Stage;
import java.io.IOException;
import java.util.function.Function;

/** One write's stage, as the {@link Ledger} tracks it. Its fields belong to the ledger, or to the thread that reserved it. */
final class Entry {
  static final String PREFIX = "write-";
  /** Takes the place of the plan's fingerprint until the write's own tasks start. */
  static final String NO_PLAN = "";

  final int number;
  final Stage stage;
  final Parts parts;
  /** A digest of the output directory. */
  final String place;
  /** The write's {@link gavel.spark.rule.Write#likeness}, which helps the next driver to give the stage to the same write. */
  String likeness;
  /** The plan to publish by. It is set from just before the stage may be sealed until the write is finished. */
  Plan sealing;
  /** Null until it is finished. */
  Receipt receipt;
  boolean abandoned;
  boolean aborted;
  /** Set once this driver has swept the staging of an abandoned write. */
  boolean swept;
  boolean reserved;
  boolean publishedHere;
  /** The likeness and the plan in the fingerprint that the stage was last started with. Null if it was never started. */
  private String startedLikeness;
  private String startedPlan;

  Entry(Lease lease, int number, String place, Function<Stage, CommitContext> commitContexts) {
    this.number = number;
    this.stage = new Stage(lease, PREFIX + number);
    this.parts = new Parts(stage, commitContexts);
    this.place = place;
  }

  static Entry load(Lease lease, int number, Function<Stage, CommitContext> commitContexts) throws IOException {
    JsonNode described = new Stage(lease, PREFIX + number).describe();
    String[] words = (described.path("fingerprint").asText() + "  ").split(" ", -1);
    Entry entry = new Entry(lease, number, words[0], commitContexts);
    entry.likeness = words[1];
    entry.startedLikeness = words[1];
    entry.startedPlan = words[2];
    entry.update(described);
    return entry;
  }

  void update(JsonNode described) throws IOException {
    String state = described.path("state").asText();
    switch (state) {
      case Stage.OPEN -> { }
      case Stage.SEALED -> sealing = Plan.read(described.path("plan").binaryValue());
      case Stage.PUBLISHED -> {
        receipt = Codec.decode(described.path("result").binaryValue(), Receipt.class);
        sealing = null;
      }
      default -> {
        abandoned = state.equals(Stage.ENDED) || Stage.isWithdrawn(described);
        aborted = !abandoned;
        sealing = null;
      }
    }
  }

  boolean open() {
    return receipt == null && sealing == null && !abandoned && !aborted;
  }

  boolean started() {
    return startedPlan != null;
  }

  boolean hasPlan() {
    return started() && !startedPlan.equals(NO_PLAN);
  }

  boolean hasPlan(String fingerprint) {
    return fingerprint.equals(startedPlan);
  }

  /** The stage's fingerprint. For an unchanged plan it stays the same, so that the stage keeps its committed partitions. */
  String fingerprint(String ofPlan) {
    return place + " " + likenessFor(ofPlan) + " " + ofPlan;
  }

  void start(int stageAttempt, int partitions, String ofPlan, boolean reset) {
    stage.start(stageAttempt, partitions, fingerprint(ofPlan), reset);
    startedLikeness = likenessFor(ofPlan);
    startedPlan = ofPlan;
  }

  private String likenessFor(String ofPlan) {
    return ofPlan.equals(startedPlan) ? startedLikeness : likeness;
  }

  Finished finished() {
    return new Finished(number, stage.tag(), place, startedPlan, receipt.files(), receipt.replaced(), receipt.repeats(),
        receipt.evidence());
  }
}
