package gavel.spark.client;

import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import gavel.spark.harness.Await;
import gavel.spark.harness.Child;
import gavel.spark.harness.GavelCluster;
import gavel.spark.harness.Spark;
import java.time.Duration;
import java.util.Map;
import java.util.UUID;
import org.junit.jupiter.api.Test;

class LeaseIT {
  private static final Duration LONGER_THAN_THE_TEST = Duration.ofHours(1);
  /** Longer than one AttendJob call, so that the holder has to make another. */
  private static final Duration WAIT = Duration.ofSeconds(4);

  /** A driver that holds a job until its input ends. */
  public static void main(String[] args) throws Exception {
    acquire(new Client(args[0], Await.LIMIT), args[1]);
    System.out.println("Acquired");
    System.in.read();
  }

  private static Lease acquire(Client client, String job) throws InterruptedException {
    return Lease.acquire(client, job, LONGER_THAN_THE_TEST, WAIT, Client.object());
  }

  @Test
  void aLiveDriverKeepsItsJobAndAKilledOneDoesNotHoldUpTheNext() throws Exception {
    try (GavelCluster gavel = new GavelCluster()) {
      // A kill between two of the holder's AttendJob calls goes unnoticed, so the test then tries again with another job.
      Await.until("a takeover before the lease's end", () -> {
        String job = UUID.randomUUID().toString();
        try (Child holder = Spark.java(LeaseIT.class.getName(), Map.of(), Map.of(), gavel.servers(), job)) {
          holder.awaitOutput("Acquired");
          assertTrue(assertThrows(IllegalStateException.class, () -> acquire(gavel.client(), job))
              .getMessage().contains("still running"));
        }
        try (Lease successor = acquire(gavel.client(), job)) {
          return !successor.finished();
        } catch (IllegalStateException stillHeld) {
          return false;
        }
      });
    }
  }
}
