package gavel.spark.client;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.charset.StandardCharsets;
import org.junit.jupiter.api.Test;

class JournalTest {
  @Test
  void aLongTextKeepsBothEndsWithinTheLimitWhereverItIsCut() {
    for (int padding = 0; padding < 4; padding++) {
      String pad = "x".repeat(padding);
      String cut = Journal.shorten("first" + pad + Character.toString(0x1F600).repeat(1000) + pad + "last", 512);
      assertTrue(cut.startsWith("first") && cut.endsWith("last") && cut.getBytes(StandardCharsets.UTF_8).length <= 512, cut);
    }
  }
}
