package gavel.spark.publish;

import gavel.spark.publish.Changes.Removal;
import gavel.spark.publish.Log.Numbered;
import gavel.spark.publish.LogEntry.Kind;
import java.io.IOException;
import java.util.List;
import java.util.Set;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Carries out the last entry of an output's log, whoever wrote it. A writer must do that before it appends its own entry. */
public final class Turns {
  private static final Logger LOG = LoggerFactory.getLogger(Turns.class);
  /** Each pass after the first means that another driver has appended, so only very many rivals come near this limit. */
  private static final int MAX_PASSES = 200;

  private final Destination destination;
  private final Log log;

  public Turns(Destination destination) {
    this.destination = destination;
    this.log = destination.log();
  }

  /**
   * Finishes another writer's publish that is under way or was interrupted, so that the output is whole, and gives the number up
   * to which the log is done. A publish that has lost a file is not done, and is left for {@link #take} to judge.
   */
  public long finishLast() throws IOException {
    return fromLast(last -> !last.is(Kind.PUBLISH) || finishForAnother(last) == null ? last.number() : last.number() - 1);
  }

  /** Finishes another writer's entry, and returns null. If it is a publish that has lost a file, returns that loss instead. */
  LostException finishForAnother(Numbered last) throws IOException {
    try {
      if (last.is(Kind.PUBLISH)) {
        LOG.warn("Gavel first finishes the publish of job {} in {}", last.entry().writer().job(), destination.path());
        requireOutputKept(log.publication(last, destination.output()));
      }
      carryOut(last);
      return null;
    } catch (LostException e) {
      if (log.last().number() != last.number()) {
        throw e;
      }
      return last.is(Kind.PUBLISH) ? e : null; // Otherwise only a marker is lost, which someone has deleted.
    } catch (IOException e) {
      throw new IOException("Job " + last.entry().writer().job() + " began to publish in " + destination.path() + ", which must "
          + "be finished first, and cannot be: " + e + ". Put that right, or delete the output to give that publish up", e);
    }
  }

  private boolean hasWitness(Publication publication) throws IOException {
    String witness = publication.changes().witness();
    return witness == null || destination.store().exists(publication.layout().published(witness));
  }

  private void requireOutputKept(Publication publication) throws IOException {
    // In this order, since the witness goes as soon as the last file is placed.
    if (!hasWitness(publication) && !destination.stillStaged(publication.layout(), publication.changes().files()).isEmpty()) {
      throw new LostException("the output has been deleted since");
    }
  }

  /**
   * Makes the call with the log's last entry. If it fails and the log has grown meanwhile, the cause may only be that other
   * drivers have moved on, so it is made again with the new last entry.
   */
  <T> T fromLast(Parallel.Call<Numbered, T> call) throws IOException {
    Numbered last = log.last();
    for (int passes = 1; ; passes++) {
      try {
        return call.apply(last);
      } catch (WithdrawnException e) {
        throw e;
      } catch (IOException e) {
        Numbered now = log.last();
        if (now.number() <= last.number() || passes == MAX_PASSES) {
          throw e;
        }
        last = now;
      }
    }
  }

  /** If a file is lost, this fails with {@link LostException} before it changes anything. */
  void carryOut(Numbered last) throws IOException {
    if (last.is(Kind.PUBLISH)) {
      Publication publication = log.publication(last, destination.output());
      destination.apply(publication, destination.stillStaged(publication.layout(), publication.changes().files()));
    } else if (last.is(Kind.MARK) && last.entry().marker() != null) {
      Layout layout = new Layout(destination.output(), last.entry().writer().tag());
      for (StagedFile marker : destination.stillStaged(layout, List.of(last.entry().marker()))) {
        destination.placeMarker(layout, marker);
      }
    }
  }

  /**
   * Carries out the last entry for a writer that is about to append. If that is a publish which has lost a file, it is given up,
   * provided that the writer replaces all that it left half done.
   *
   * @return the files of the publish that was given up, which the writer must remove too; otherwise null
   */
  List<String> take(Numbered last, Scope scope, Set<String> removals) throws IOException {
    LostException lost = finishForAnother(last);
    if (lost == null) {
      return null;
    }
    Publication failed = requireReplaced(last, lost, scope, removals);
    LOG.warn("Gavel gives up the publish of job {} in {}: {}", last.entry().writer().job(), destination.path(),
        lost.getMessage());
    destination.giveUp(failed);
    // Check again: until giveUp, a driver that had not seen the loss could still remove old files.
    requireOldFilesReplaced(last, lost, failed, scope, removals);
    destination.removeWitness(failed);
    return failed.changes().files().stream().map(StagedFile::name).toList();
  }

  /** Fails unless a writer with that scope and those removals replaces all that a publish has left half done. */
  Publication requireReplaced(Numbered publish, LostException lost, Scope scope, Set<String> removals) throws IOException {
    Publication failed = log.publication(publish, destination.output());
    List<StagedFile> left = Parallel.filter(destination.workers(), failed.changes().files(),
        file -> !removals.contains(file.name()) && destination.isPlaced(failed.layout(), file));
    if (!left.isEmpty()) {
      throw notWhole(publish, lost, "it has added " + left.size() + " files, such as " + left.get(0).name());
    }
    requireOldFilesReplaced(publish, lost, failed, scope, removals);
    return failed;
  }

  private void requireOldFilesReplaced(Numbered publish, LostException lost, Publication failed, Scope scope,
      Set<String> removals) throws IOException {
    List<String> old = failed.changes().removals().stream().map(Removal::name).toList();
    List<String> remaining =
        Parallel.filter(destination.workers(), old, name -> destination.store().exists(failed.layout().published(name)));
    // Whether the removed files would be missed. Without the witness, the whole output has been deleted, so none are.
    boolean missed = hasWitness(failed) && !scope.replacesAllOf(publish.entry().scope());
    if (remaining.size() < old.size() && (missed || !removals.containsAll(remaining))) {
      throw notWhole(publish, lost, "it has removed " + (old.size() - remaining.size()) + " of " + old.size() + " old files");
    }
  }

  private IOException notWhole(Numbered publish, LostException lost, String done) {
    return new IOException("Job " + publish.entry().writer().job() + " began to publish in " + destination.path()
        + " and cannot finish: " + lost.getMessage() + ". The output may not be whole, since " + done + ". Overwrite or delete "
        + "the output, or put it right by hand and then delete " + log.directory(), lost);
  }
}
