package gavel.spark.publish;

import gavel.spark.publish.Changes.Removal;
import gavel.spark.publish.Log.Numbered;
import gavel.spark.publish.LogEntry.Kind;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Carries out the last entry of an output's log, whoever wrote it, which is what a writer must do before its own turn. */
public final class Turns {
  private static final Logger LOG = LoggerFactory.getLogger(Turns.class);
  /** Each pass after the first means that another driver has got further, so only a crowd comes near this. */
  private static final int MAX_PASSES = 200;

  private final Destination destination;
  private final Log log;

  public Turns(Destination destination) {
    this.destination = destination;
    this.log = destination.log();
  }

  /**
   * Finishes a publish that is under way or was interrupted, so that the output is whole, and gives the log's position.
   * One that has lost a file is left for {@link #take} to judge.
   */
  public long finishLast() throws IOException {
    return fromLast(last -> {
      try {
        if (last.is(Kind.PUBLISH)) {
          LOG.info("Gavel first finishes the publish of job {} in {}", last.entry().writer().job(), destination.path());
          carryOut(last);
        }
      } catch (LostException e) {
        if (log.last().number() > last.number()) {
          throw e;
        }
      }
      return last.number();
    });
  }

  /** If the call fails and the log has grown meanwhile, that may only mean that others have moved on, so it starts over. */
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
   * Carries out the last entry for a writer that is about to append. A publish that has lost a file is given up, if the
   * writer removes all that it has left half done. Then this gives that publish's files, which the writer must remove too.
   *
   * @param removals null if the writer is not about to publish
   * @return null unless a publish was given up
   */
  List<String> take(Numbered last, Set<String> removals) throws IOException {
    try {
      carryOut(last);
      return null;
    } catch (LostException lost) {
      if (!last.is(Kind.PUBLISH)) {
        return null; // A marker that someone has deleted.
      }
      Publication failed = log.publication(last, destination.output());
      List<String> left = halfDone(failed).stream().filter(name -> removals == null || !removals.contains(name)).toList();
      if (removals == null || !left.isEmpty() || log.last().number() != last.number()) {
        throw new IOException("Job " + last.entry().writer().job() + " began to publish in " + destination.path()
            + " and cannot finish: " + lost.getMessage() + ". The output is not whole. Overwrite it"
            + (left.isEmpty() ? "" : ", or delete the " + left.size() + " files that this has left, such as " + left.get(0)),
            lost);
      }
      LOG.warn("Gavel gives up the publish of job {} in {}: {}", last.entry().writer().job(), destination.path(),
          lost.getMessage());
      destination.giveUp(failed);
      return failed.changes().files().stream().map(StagedFile::name).toList();
    }
  }

  /** The new files that a publish has placed, and the old ones that it has left, if it has removed any. */
  private List<String> halfDone(Publication failed) throws IOException {
    Layout layout = failed.layout();
    List<String> names = new ArrayList<>();
    Parallel.filter(destination.workers(), failed.changes().files(), file -> destination.isPlaced(layout, file))
        .forEach(file -> names.add(file.name()));
    List<String> old = failed.changes().removals().stream().map(Removal::name).toList();
    List<String> remaining =
        Parallel.filter(destination.workers(), old, name -> destination.store().exists(layout.published(name)));
    if (remaining.size() < old.size()) {
      names.addAll(remaining);
    }
    return names;
  }
}
