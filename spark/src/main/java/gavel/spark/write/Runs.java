package gavel.spark.write;

import gavel.spark.client.Journal;
import gavel.spark.client.Lease;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import org.apache.spark.SparkContext;
import org.apache.spark.sql.SparkSession;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Finds the job that a session writes under: the one that it names, or else its SparkContext's. */
final class Runs {
  static final String JOB = "spark.gavel.job";
  private static final Logger LOG = LoggerFactory.getLogger(Runs.class);
  /**
   * The tags of the writes that each client has made or skipped. They are kept by client because a client's new session is a
   * resubmission, while an application's new SparkContext may not be.
   */
  private static final Map<String, Set<String>> MET_IN_THIS_PROCESS = new ConcurrentHashMap<>();

  /** A job that a session has named. Acquiring one can take long, so each has its own lock. */
  private static final class Named {
    final Set<String> formerClients = new HashSet<>();
    final String job;
    String client;
    /** A listener reads this without the lock, since it must not wait. */
    volatile Run run;
    boolean forgotten;

    Named(String job) {
      this.job = job;
    }
  }

  private final SparkContext spark;
  private final String jobSetting;
  private final Function<String, Lease> acquire;
  private final Run ofContext;
  private final Map<String, Named> named = new ConcurrentHashMap<>();
  private final Set<String> warnedClients = ConcurrentHashMap.newKeySet();

  Runs(SparkContext spark, Lease lease, String jobSetting, Function<String, Lease> acquire) throws IOException {
    this.spark = spark;
    this.jobSetting = jobSetting;
    this.acquire = acquire;
    this.ofContext = new Run(lease, met(Clients.APPLICATION));
  }

  Run ofContext() {
    return ofContext;
  }

  /** Takes a session's setting, which may be empty. Gives null for a job that no write has acquired yet. */
  Journal journalOf(String setting) {
    Named held = named.get(setting);
    Run run = job(setting).equals(ofContext.lease().job()) ? ofContext : held == null ? null : held.run;
    return run == null ? null : run.lease().journal();
  }

  boolean namesJob(SparkSession session) {
    return !job(session).equals(ofContext.lease().job());
  }

  /** What tells this session's writes from those of other clients that share its job. */
  String sessionOf(SparkSession session) {
    String client = namesJob(session) ? Clients.APPLICATION : Clients.current(session);
    if (!client.equals(Clients.APPLICATION) && warnedClients.add(client)) {
      LOG.warn("A client's session has not set {} to a name of its own. If it tries again in a new session, Gavel will "
          + "repeat its finished writes", JOB);
    }
    return client;
  }

  /** Must be called in the thread that runs the session's statement. */
  Run of(SparkSession session) {
    if (!namesJob(session)) {
      return ofContext;
    }
    String job = job(session);
    String client = Clients.current(session);
    Named held = named.computeIfAbsent(job, Named::new);
    synchronized (held) {
      if (held.forgotten) {
        return of(session);
      }
      if (held.formerClients.contains(client)) {
        throw new IllegalStateException("A newer session has taken over Gavel job " + job + ". Give each session that runs "
            + "at the same time its own " + JOB);
      }
      if (!client.equals(held.client)) {
        // A client that has died cannot be told from an idle one, so the newer session wins, and its epoch fences the older.
        end(held);
        held.run = start(job, client);
        held.client = client;
      }
      return held.run;
    }
  }

  private Run start(String job, String client) {
    Lease lease = acquire.apply(job);
    try {
      Run run = new Run(lease, met(client));
      Writes.recover(run, spark.hadoopConfiguration());
      return run;
    } catch (IOException | RuntimeException e) {
      lease.close();
      throw e instanceof IOException io ? new UncheckedIOException(io) : (RuntimeException) e;
    }
  }

  /** Releases the client's jobs, so that another Spark server can acquire them. */
  void clientLeft(String client) {
    for (Named held : named.values()) {
      synchronized (held) {
        if (client.equals(held.client)) {
          end(held);
        }
        held.formerClients.remove(client);
        held.forgotten = held.run == null && held.formerClients.isEmpty();
        if (held.forgotten) {
          named.remove(held.job, held);
        }
      }
    }
    MET_IN_THIS_PROCESS.remove(client);
    warnedClients.remove(client);
  }

  void close() {
    for (Named held : named.values()) {
      synchronized (held) {
        end(held);
      }
    }
    ofContext.end(spark.hadoopConfiguration());
  }

  private void end(Named held) {
    if (held.run != null) {
      try (Lease lease = held.run.lease()) {
        held.run.end(spark.hadoopConfiguration());
      }
      held.formerClients.add(held.client);
      held.run = null;
      held.client = null;
    }
  }

  private String job(SparkSession session) {
    return job(session.sessionState().conf().getConfString(JOB, ""));
  }

  private String job(String setting) {
    return setting.isBlank() || setting.equals(jobSetting) ? ofContext.lease().job() : setting;
  }

  private static Set<String> met(String client) {
    return MET_IN_THIS_PROCESS.computeIfAbsent(client, unseen -> ConcurrentHashMap.newKeySet());
  }
}
