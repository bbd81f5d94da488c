package gavel.spark.publish;

import gavel.spark.client.UnreachableException;
import gavel.spark.publish.Log.Numbered;
import gavel.spark.publish.LogEntry.Kind;
import gavel.spark.publish.LogEntry.Writer;
import gavel.spark.stage.Codec;
import gavel.spark.stage.Stage;
import java.io.IOException;
import java.util.Collections;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.LongStream;
import org.apache.commons.collections4.ListUtils;
import org.apache.commons.lang3.exception.ExceptionUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Seals a stage, and takes it through two entries of the log: publish, and mark. Any driver may repeat this from any point. */
public final class Publisher {
  private static final Logger LOG = LoggerFactory.getLogger(Publisher.class);
  private static final int MAX_MARKS = 5;
  /** Where the Go driver keeps its log, in the output. */
  private static final String GO_LOG = "_gavel/log";
  /** The prefix of directories in staging without which the first release's drivers can neither remove files nor mark. */
  private static final String FIRST_RELEASE_FENCE = "publisher-";

  private final Stage stage;
  private final Destination destination;
  private final Layout layout;
  private final Writer self;
  private final Log log;
  private final Turns turns;
  private Plan plan;
  /** Set while this driver's check of the winners, before its seal, still holds. */
  private boolean justChecked;
  private int marks;

  public Publisher(Stage stage, Destination destination) {
    this.stage = stage;
    this.destination = destination;
    layout = Layout.of(destination.path(), stage.tag());
    self = Writer.of(stage);
    log = destination.log();
    turns = new Turns(destination);
  }

  /** Fails if the plan could not be published now. Call it before the seal, when a failure still leaves the job free to go on. */
  public void checkWay(Plan proposed) throws IOException {
    requireGoDriverIdle();
    turns.fromLast(last -> {
      LostException lost = last.is(Kind.PUBLISH) ? turns.finishForAnother(last) : null;
      return lost == null ? null : turns.requireReplaced(last, lost, proposed.scope(), Set.copyOf(proposed.removals()));
    });
  }

  /**
   * Publishes by the first plan that the stage was sealed with, which is the proposed one unless another came first, and gives
   * that plan's details.
   *
   * @param winnersJustChecked whether this driver has just checked the winners with {@link Winners#intact}
   */
  public byte[] publish(Plan proposed, boolean winnersJustChecked) throws IOException {
    justChecked = winnersJustChecked;
    try {
      return sealAndPublish(proposed);
    } catch (IOException | RuntimeException e) {
      sweepIfStopped(e);
      throw e;
    }
  }

  /**
   * Sweeps the staging after a failure, if the stage is over. A driver that wakes after its successor has swept may stage more
   * files, which nobody else would remove.
   */
  public void sweepIfStopped(Exception failure) {
    if (failure instanceof WithdrawnException || ExceptionUtils.indexOfType(failure, UnreachableException.class) >= 0) {
      return;
    }
    try {
      if (Stage.isOver(stage.lease().client(), stage.lease().job(), stage.name())) {
        destination.sweep(layout);
      }
    } catch (RuntimeException e) {
      failure.addSuppressed(e);
    }
  }

  private byte[] sealAndPublish(Plan proposed) throws IOException {
    LOG.debug("Sealing {}", layout.output());
    plan = Plan.read(stage.seal(Codec.encode(proposed.fitted(destination.store(), layout))));
    if (plan.ofFirstRelease()) {
      fenceFirstRelease();
    }
    long done = turns.fromLast(last -> {
      try {
        return advance(last);
      } catch (LostException e) {
        throw new IOException("Publishing " + destination.path() + " cannot go on: " + e.getMessage()
            + ". The output may not be whole. If that cannot be put right, write it again under a new job name", e);
      } finally {
        justChecked = false;
      }
    });
    stage.end(plan.details());
    LOG.debug("Ended {}", layout.output());
    destination.sweep(layout);
    try {
      log.sweepWork(done);
    } catch (IOException e) {
      LOG.warn("Could not tidy {}: {}", log.directory(), e.toString());
    }
    return plan.details();
  }

  private void fenceFirstRelease() throws IOException {
    for (String name : destination.store().list(layout.staging()).keySet()) {
      if (name.startsWith(FIRST_RELEASE_FENCE)) {
        destination.store().deleteTree(layout.staging() + "/" + name);
      }
    }
  }

  /** Goes on from the log's last entry. Gives a number up to which every entry is done. */
  private long advance(Numbered last) throws IOException {
    List<Numbered> since = entriesSincePlan(last);
    int own = since == null ? -1
        : ListUtils.indexOf(since, one -> one.is(Kind.PUBLISH) && one.entry().writer().equals(self));
    if (own < 0) {
      return mark(logAndApply(last, since));
    }
    List<Numbered> later = since.subList(own + 1, since.size());
    if (later.isEmpty()) {
      turns.carryOut(last);
      return mark(last);
    }
    if (later.get(0).entry().previousFailed()) {
      destination.sweep(layout); // The job that gave the publish up does not abort this job's uploads.
      throw new IOException("The publish of " + destination.path() + " had lost a file, and job "
          + later.get(0).entry().writer().job() + " has since replaced it. To write there again, use a new job name");
    }
    if (later.stream().anyMatch(one -> one.is(Kind.PUBLISH) || one.is(Kind.CLAIM))) {
      return since.get(own).number(); // The marker is the later writer's to place.
    }
    try {
      turns.carryOut(last);
      if (last.is(Kind.MARK)) {
        return last.number();
      }
    } catch (LostException e) {
      LOG.debug("The marker is lost. It is made again unless files are lost too", e);
    }
    destination.stillStaged(layout, Winners.sealedFiles(stage, destination.store(), layout));
    return mark(last);
  }

  /** The entries after the plan's log position. Null if the log has since been deleted, in whole or in part. */
  private List<Numbered> entriesSincePlan(Numbered last) throws IOException {
    List<Numbered> since = Parallel.map(destination.workers(),
        LongStream.rangeClosed(plan.logPosition() + 1, last.number()).boxed().toList(),
        number -> number == last.number() ? last : log.at(number));
    return last.number() < plan.logPosition() || since.contains(null) ? null : since;
  }

  /** Makes sure that nothing can stop the publish halfway, logs it, and carries it out. */
  private Numbered logAndApply(Numbered last, List<Numbered> since) throws IOException {
    if (since == null) {
      throw new IOException("Gavel cannot tell whether the write to " + destination.path() + " was published, since "
          + log.directory() + " has been deleted. Check the output, and use a new job name");
    }
    List<StagedFile> files = Winners.sealedFiles(stage, destination.store(), layout);
    Numbered rival = rival(since);
    if (rival != null) {
      throw withdraw(last, files, "job " + rival.entry().writer().job() + " has published there since this one was planned");
    }
    List<StagedFile> staged;
    Set<String> removals;
    try {
      removals = new LinkedHashSet<>(plan.allRemovals(destination.store(), layout));
      staged = justChecked && destination.isCostlyToCheck() ? files : destination.stillStaged(layout, files);
    } catch (LostException e) {
      throw withdraw(last, files, e.getMessage());
    }
    List<String> names = files.stream().map(StagedFile::name).toList();
    if (removals.contains(Layout.SUCCESS) || !Collections.disjoint(removals, names)) {
      throw new IOException("The sealed plan for " + destination.path() + " removes one of the new files");
    }
    requireGoDriverIdle();

    List<String> strays = turns.take(last, plan.scope(), removals);
    if (strays != null) {
      removals.addAll(strays);
      names.forEach(removals::remove);
    } else if (rival(since) != null) { // Its lost file has been put back since the check above.
      throw withdraw(last, files, "job " + last.entry().writer().job() + " has published there since this one was planned");
    }
    String nonce = Nonces.next();
    String work = log.entryDirectory(last.number() + 1, nonce);
    Publication publication = new Publication(layout, work, destination.prepare(layout, work, files, List.copyOf(removals)));
    Numbered logged = append(last,
        new LogEntry(Kind.PUBLISH, self, nonce, strays != null, plan.scope(), log.writeChanges(publication), null));
    LOG.debug("Logged {}", layout.output());
    destination.apply(publication, staged);
    return logged;
  }

  /**
   * Returns an entry that makes the plan out of date, or null. A publish that was given up does not, since its files are removed.
   */
  private Numbered rival(List<Numbered> since) throws IOException {
    for (int i = 0; i < since.size(); i++) {
      Numbered one = since.get(i);
      if (one.is(Kind.CLAIM) || (one.is(Kind.PUBLISH) && one.entry().scope().conflictsWith(plan.scope())
          && (i + 1 < since.size() ? !since.get(i + 1).entry().previousFailed() : turns.finishForAnother(one) == null))) {
        return one;
      }
    }
    return null;
  }

  private void requireGoDriverIdle() throws IOException {
    Numbered last = new Log(destination.store(), layout.published(GO_LOG)).last();
    if (last.is(Kind.CLAIM) || last.is(Kind.PUBLISH)) {
      throw new IOException("Gavel job " + last.entry().writer().job() + " is writing to " + destination.path()
          + ". Let it finish, or if it never will, delete " + layout.published(GO_LOG));
    }
  }

  /**
   * Aborts a stage whose publish is not logged, and returns the error to throw. It first appends a fence entry, which keeps a
   * deposed driver from logging that publish.
   */
  private IOException withdraw(Numbered last, List<StagedFile> files, String cause) throws IOException {
    // If a file is in place, the publish was logged after all, and that log has been deleted.
    // Making the write again would double its rows.
    if (plan.ofFirstRelease()
        || !Parallel.filter(destination.workers(), files, file -> destination.isPlaced(layout, file)).isEmpty()) {
      return new LostException(cause);
    }
    LostException lost = turns.finishForAnother(last);
    if (lost != null) {
      return new LostException(cause + ", and the publish of job " + last.entry().writer().job() + " is stuck too: "
          + lost.getMessage());
    }
    append(last, LogEntry.fence(self));
    stage.withdraw();
    destination.sweep(layout);
    return new WithdrawnException(destination.path(), cause);
  }

  /** Stages _SUCCESS only now, since on S3 the delete of the old one would win over an upload that began before it. */
  private long mark(Numbered last) throws IOException {
    if (++marks > MAX_MARKS && last.is(Kind.MARK)) {
      throw new IOException(layout.published(Layout.SUCCESS) + " is lost each time that it is written");
    }
    LOG.debug("Marking {}", layout.output());
    String nonce = Nonces.next();
    StagedFile marker = plan.marker() ? destination.stageMarker(layout, nonce) : null;
    Numbered mark = append(last, LogEntry.mark(self, nonce, marker));
    if (marker != null) {
      destination.placeMarker(layout, marker);
    }
    return mark.number();
  }

  /**
   * Reads the log first, then has Gavel check this driver's epoch by repeating the seal, then appends. So if the number is still
   * free, no later driver has acted yet.
   */
  private Numbered append(Numbered last, LogEntry entry) throws IOException {
    stage.seal(new byte[0]);
    return log.append(last.number() + 1, entry);
  }
}
