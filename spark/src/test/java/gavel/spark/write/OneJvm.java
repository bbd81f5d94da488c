package gavel.spark.write;

import gavel.spark.harness.GavelCluster;
import gavel.spark.harness.Scratch;
import gavel.spark.harness.Spark;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.TestInfo;

/**
 * For cases that need no signal. They share a cluster and a driver's JVM, both of which end with the tests' JVM. A write is
 * interrupted by an error, and the application is resubmitted as a new SparkContext.
 */
abstract class OneJvm {
  static GavelCluster gavel;
  static Driver driver;

  String job;
  Path root;

  @BeforeEach
  void startTest(TestInfo test) throws Exception {
    start(test.getTestMethod().orElseThrow().getName());
  }

  void start(String name) throws Exception {
    if (gavel == null) {
      gavel = new GavelCluster();
    }
    if (driver == null) {
      driver = new Driver(Spark.LOCAL);
    }
    job = name;
    root = Scratch.directory("out");
    submit();
  }

  void submit(String... settings) throws Exception {
    driver.submit(gavel.settings(job), settings).succeeds();
  }

  /** A value for spark.files. Shipping a file keeps a write from resuming only if the write calls a user's function. */
  String shippedFile() throws IOException {
    return Files.writeString(root.resolve("shipped.txt"), "text").toString();
  }

  String path(String name) {
    return root.resolve(name).toString();
  }
}
