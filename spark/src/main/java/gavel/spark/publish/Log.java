package gavel.spark.publish;

import com.fasterxml.jackson.core.JsonProcessingException;
import gavel.spark.publish.LogEntry.Kind;
import gavel.spark.rule.Paths;
import gavel.spark.stage.Codec;
import gavel.spark.store.Store;
import java.io.IOException;
import java.util.List;
import org.apache.commons.codec.digest.DigestUtils;

/**
 * An output's log, which puts all changes to the output in one order. Every name in it starts with "_", because a reader's glob
 * can match the log at any depth, and Spark and Hadoop then skip only the hidden names below the match.
 */
record Log(Store store, String directory) {
  /** An entry's name is this number minus the entry's, so that the last entry comes first in a listing. */
  private static final long NAME_BASE = 9_999_999_999L;
  /** How many names are listed to find the last entry, since stray files may sort before it. */
  private static final int STRAY_NAMES = 8;

  /** The number 0, with no entry, stands for an empty log. */
  record Numbered(long number, LogEntry entry) {
    boolean is(Kind kind) {
      return entry != null && entry.kind() == kind;
    }
  }

  String entries() {
    return directory + "/_entries";
  }

  private String work() {
    return directory + "/_work";
  }

  /** The directories in which every writer of the output must be able to write. */
  List<String> directories() {
    return List.of(directory, entries(), work());
  }

  Numbered last() throws IOException {
    for (String name : store.firstNames(entries(), STRAY_NAMES)) {
      if (name.matches("_\\d{10}")) {
        Numbered last = at(NAME_BASE - Long.parseLong(name.substring(1)));
        if (last == null) {
          throw damaged(entries() + "/" + name, null);
        }
        return last;
      }
    }
    return new Numbered(0, null);
  }

  /** Null if there is no such entry. */
  Numbered at(long number) throws IOException {
    byte[] content = store.readIfExists(file(number));
    try {
      return content == null ? null : new Numbered(number, Codec.decode(content, LogEntry.class));
    } catch (JsonProcessingException e) {
      throw damaged(file(number), e);
    }
  }

  /** Fails if another entry has the number. */
  Numbered append(long number, LogEntry entry) throws IOException {
    store.createIfAbsent(file(number), Codec.plain(entry, true), entryDirectory(number, entry.nonce()) + ".draft");
    // Read the entry back. If the request was sent twice, as after a lost reply, the store's own answer is wrong.
    Numbered found = at(number);
    if (found == null || !found.entry().nonce().equals(entry.nonce())) {
      throw new IOException("Another driver has appended " + file(number));
    }
    return found;
  }

  String entryDirectory(long number, String nonce) {
    return work() + "/_" + number + "-" + nonce;
  }

  /**
   * Stores a publish's changes, and returns their hash. They are kept apart so that the entry, which stays for good, is small.
   */
  String writeChanges(Publication publication) throws IOException {
    byte[] content = Codec.plain(publication.changes(), false);
    store.writeDurably(publication.entryDirectory() + "/_changes", content, Paths.parent(directory));
    return DigestUtils.sha256Hex(content);
  }

  Publication publication(Numbered publish, String output) throws IOException {
    String work = entryDirectory(publish.number(), publish.entry().nonce());
    byte[] content = store.readIfExists(work + "/_changes");
    if (content == null || !DigestUtils.sha256Hex(content).equals(publish.entry().changesSha256())) {
      throw damaged(work + "/_changes", null);
    }
    return new Publication(new Layout(output, publish.entry().writer().tag()), work, Codec.decode(content, Changes.class));
  }

  /** Deletes the entry directories up to that number. Their entries are done, or lost the number to another entry. */
  void sweepWork(long upTo) throws IOException {
    for (String name : store.firstNames(work(), Integer.MAX_VALUE)) {
      if (name.matches("_\\d{1,10}-.*") && Long.parseLong(name.substring(1, name.indexOf('-'))) <= upTo) {
        store.deleteTree(work() + "/" + name);
      }
    }
  }

  private String file(long number) {
    return entries() + "/_" + (NAME_BASE - number) + "/_entry";
  }

  private IOException damaged(String path, Exception cause) {
    return new IOException(path + " is missing or damaged. If no job is writing to that output, check its files, and delete "
        + directory, cause);
  }
}
