package gavel.spark.client;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import gavel.spark.harness.GavelCluster;
import gavel.spark.harness.Scratch;
import java.nio.charset.Charset;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;

class SecurityIT {
  private static String failureOf(GavelCluster gavel, Credentials credentials) {
    Client client = new Client(gavel.servers(), Duration.ofMillis(1), credentials);
    return assertThrows(UnreachableException.class, () -> client.call("ListJobs", Client.object())).getMessage();
  }

  @Test
  void onlyTheRightCredentialsGetAnAnswerAndEachFailureIsNamed() throws Exception {
    try (GavelCluster gavel = new GavelCluster(true); GavelCluster other = new GavelCluster(true)) {
      Path copy = Scratch.directory("keys");
      for (Charset saved : List.of(StandardCharsets.UTF_8, StandardCharsets.UTF_16LE)) {
        for (String name : List.of("ca.crt", "token")) {
          String text = Files.readString(gavel.keys("driver").resolve(name));
          Files.writeString(copy.resolve(name), "\uFEFF" + text.replace("\n", " \r\n"), saved);
        }
        Client driver = new Client(gavel.servers(), Duration.ofMinutes(1), Credentials.read(copy));
        assertEquals(0, driver.call("ListJobs", Client.object()).path("jobs").size());
        assertTrue(assertThrows(RefusedException.class,
            () -> driver.call("ExcludeHost", Client.object().put("host", "h"))).is("PERMISSION_DENIED"));
      }

      Files.writeString(copy.resolve("token"), Files.readString(other.keys("driver").resolve("token")));
      Client stranger = new Client(gavel.servers(), Duration.ofMinutes(1), Credentials.read(copy));
      assertTrue(assertThrows(RefusedException.class,
          () -> stranger.call("ListJobs", Client.object())).is("UNAUTHENTICATED"));
      assertTrue(failureOf(gavel, Credentials.read(other.keys("driver"))).contains("SSLHandshakeException"));
      assertTrue(failureOf(gavel, null).contains("spark.gavel.credentials"), failureOf(gavel, null));

      Files.writeString(copy.resolve("token"), "top secret");
      assertFalse(assertThrows(IllegalArgumentException.class, () -> Credentials.read(copy))
          .getMessage().contains("top secret"));
    }
  }
}
