package gavel.spark.hosts;

import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import gavel.spark.harness.Child;
import java.io.IOException;

/** The test's end of an {@link Application}. */
record Remote(Child driver) implements AutoCloseable {
  /** Runs a method in the driver, and gives what it returned. If it fails, so does this, with the driver's log. */
  String run(String step) throws Exception {
    int start = driver.output().length();
    driver.tell(step);
    driver.await(step, () -> driver.output().indexOf(Application.END, start) >= 0);
    String output = driver.output().substring(start);
    int passed = output.indexOf(Application.PASSED);
    assertTrue(passed >= 0, output);
    assertFalse(output.matches("(?s).*ERROR (Hosts|Tap):.*"), output); // The jar only logs its own faults.
    return output.substring(passed + Application.PASSED.length(), output.indexOf(Application.END));
  }

  String log() throws IOException {
    return driver.output();
  }

  @Override
  public void close() {
    driver.close();
  }
}
