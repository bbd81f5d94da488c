package gavel.spark.client;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.Duration;
import java.util.UUID;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * This driver's hold on a job. Safety does not depend on the lease being live, since Gavel checks the epoch in every call.
 *
 * <p>It ends by releasing the job, never by finishing it. Spark stops the same way whether or not the application got to its end,
 * and a finished job would refuse the writes that a failed application has yet to make.
 */
public final class Lease implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(Lease.class);
  private static final Duration RELEASE_PATIENCE = Duration.ofSeconds(3);
  private static final Duration ATTEND_TURN = Duration.ofSeconds(3);
  private static final long POLL_MILLIS = 200;
  private static final long REPORT_MILLIS = 500;

  private final Client client;
  private final String job;
  private final long epoch;
  private final long runId;
  private final boolean finished;
  private final int featureLevel;
  private final ScheduledExecutorService renewer = Executors.newScheduledThreadPool(3, task -> {
    Thread thread = new Thread(task, "gavel-lease");
    thread.setDaemon(true);
    return thread;
  });
  private final Journal journal = new Journal(this);
  private volatile boolean lost;

  private Lease(Client client, String job, JsonNode reply) {
    this.client = client;
    this.job = job;
    this.finished = !reply.path("acquired").asBoolean();
    // The reply for a finished job names its last driver's epoch, which is not ours to use.
    this.epoch = finished ? 0 : reply.path("epoch").asLong();
    this.runId = reply.path("runId").asLong();
    this.featureLevel = Math.max(1, reply.path("featureLevel").asInt());
  }

  /** Acquires the job, waiting up to {@code wait} for another driver's lease to lapse. */
  public static Lease acquire(Client client, String job, Duration ttl, Duration wait, ObjectNode settings)
      throws InterruptedException {
    ObjectNode request = Client.object().put("job", job).put("driver", "spark-" + UUID.randomUUID())
        .put("ttl", Client.duration(ttl));
    request.set("settings", settings);
    long deadline = System.nanoTime() + wait.toNanos();
    for (boolean first = true; ; first = false) {
      JsonNode reply = client.call("AcquireJob", request);
      if (reply.path("acquired").asBoolean()) {
        Lease lease = new Lease(client, job, reply);
        long period = Math.max(1, ttl.toMillis() / 3);
        lease.renewer.scheduleWithFixedDelay(lease::renew, period, period, TimeUnit.MILLISECONDS);
        lease.renewer.execute(lease::attend);
        lease.renewer.scheduleWithFixedDelay(() -> lease.report(false), REPORT_MILLIS, REPORT_MILLIS, TimeUnit.MILLISECONDS);
        return lease;
      }
      if (!reply.path("outcome").asText().equals("OUTCOME_UNSPECIFIED")) {
        return new Lease(client, job, reply);
      }
      String holder = "Gavel job " + job + " is held by driver " + reply.path("driver").asText();
      if (System.nanoTime() - deadline >= 0) {
        throw new IllegalStateException(holder + ", which is still running");
      }
      if (first) {
        LOG.warn("{}; waiting for its lease to lapse", holder);
      }
      Thread.sleep(POLL_MILLIS);
    }
  }

  public Client client() {
    return client;
  }

  public String job() {
    return job;
  }

  public long epoch() {
    return epoch;
  }

  public long runId() {
    return runId;
  }

  /** The cluster's feature level when the job was acquired. A server refuses a request with a field of a higher level. */
  public int featureLevel() {
    return featureLevel;
  }

  /** Whether the job had finished before this driver started. A finished job can only be read. */
  public boolean finished() {
    return finished;
  }

  /** Whether a renewal was refused, as when another driver has the job. The lease may be lost before this turns true. */
  public boolean lost() {
    return lost;
  }

  public Journal journal() {
    return journal;
  }

  /** A request with this job and epoch. */
  public ObjectNode request() {
    return Client.object().put("job", job).put("epoch", epoch);
  }

  private void report(boolean last) {
    if (featureLevel >= 2) {
      journal.send(last);
    }
  }

  private void renew() {
    try {
      client.call("RenewJob", request());
    } catch (RefusedException e) {
      lost = true;
      renewer.shutdown();
      LOG.error("This driver has lost Gavel job {} and can commit nothing more. {}", job, e.getMessage());
    } catch (UnreachableException e) {
      if (!renewer.isShutdown()) {
        LOG.warn(e.getMessage());
      }
    }
  }

  /** Keeps a call open, so that a rerun need not wait out the lease if this process dies. */
  private void attend() {
    ObjectNode request = request().put("wait", Client.duration(ATTEND_TURN));
    while (!renewer.isShutdown()) {
      try {
        client.call("AttendJob", request, ATTEND_TURN, ATTEND_TURN);
      } catch (RefusedException e) {
        return; // The next renewal reports it.
      } catch (UnreachableException e) {
        LOG.debug(e.getMessage());
      }
    }
  }

  /** Releases the job, so that the next driver need not wait for the lease to lapse. */
  @Override
  public void close() {
    renewer.shutdownNow();
    if (finished || lost) {
      return;
    }
    report(true);
    try {
      client.call("ReleaseJob", request(), Duration.ZERO, RELEASE_PATIENCE);
    } catch (RefusedException | UnreachableException e) {
      LOG.warn("Gavel job {} was not released. {}", job, e.getMessage());
    }
  }
}
