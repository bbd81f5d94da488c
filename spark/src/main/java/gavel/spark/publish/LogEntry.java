package gavel.spark.publish;

import com.fasterxml.jackson.annotation.JsonProperty;
import gavel.spark.stage.Stage;

/**
 * One step in the history of an output.
 *
 * @param previousFailed the entry before this one is a publish that had lost a file, and was given up
 * @param scope set for a publish
 * @param changesSha256 for a publish, the hash of its {@link Changes}
 * @param marker for a mark, the staged _SUCCESS, or null if it writes none
 */
record LogEntry(Kind kind, Writer writer, String nonce, boolean previousFailed, Scope scope, String changesSha256,
    StagedFile marker) {
  enum Kind {
    @JsonProperty("LOG_ENTRY_KIND_CLAIM")
    CLAIM,
    @JsonProperty("LOG_ENTRY_KIND_PUBLISH")
    PUBLISH,
    @JsonProperty("LOG_ENTRY_KIND_MARK")
    MARK,
    /** Changes nothing. It uses up the number under which a deposed driver might still log a publish. */
    @JsonProperty("LOG_ENTRY_KIND_FENCE")
    FENCE
  }

  /** One stage of one run of a job. */
  record Writer(String cluster, String job, long runId, String stage) {
    static Writer of(Stage stage) {
      return new Writer(stage.lease().client().cluster(), stage.lease().job(), stage.lease().runId(), stage.name());
    }

    String tag() {
      return Stage.tag(cluster, runId, stage);
    }
  }

  LogEntry {
    if (kind == null || writer == null || nonce == null || !nonce.matches("[0-9a-f]+")
        || (kind == Kind.PUBLISH && scope == null)) {
      throw new IllegalArgumentException("An entry needs a kind, a writer and a nonce, and a publish needs a scope");
    }
  }

  static LogEntry mark(Writer writer, String nonce, StagedFile marker) {
    return new LogEntry(Kind.MARK, writer, nonce, false, null, null, marker);
  }

  static LogEntry fence(Writer writer) {
    return new LogEntry(Kind.FENCE, writer, Nonces.next(), false, null, null, null);
  }
}
