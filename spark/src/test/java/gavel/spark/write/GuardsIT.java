package gavel.spark.write;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.DynamicTest.dynamicTest;

import gavel.spark.harness.Scratch;
import gavel.spark.harness.Spark;
import gavel.spark.store.Store;
import java.io.File;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import javax.tools.ToolProvider;
import org.apache.commons.lang3.StringUtils;
import org.apache.spark.SparkBuildInfo;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestFactory;

/** Turns each {@link Guard} off in turn, in a driver of its own. {@code -Dguards=PATTERN} chooses some by their hazards. */
class GuardsIT {
  @Test
  void everyHazardHasAGuardThatIsStillThere() throws Exception {
    for (Guard guard : Guard.ALL) {
      guard.sourceWithout();
    }
    assertEquals(Stream.of(HazardsIT.class.getDeclaredMethods()).filter(method -> method.isAnnotationPresent(Test.class))
        .map(Method::getName).collect(Collectors.toSet()), Guard.ALL.stream().map(Guard::hazard).collect(Collectors.toSet()));
  }

  @TestFactory
  @Tag("slow")
  Stream<DynamicTest> eachHazardFailsWithItsGuardOff() {
    return Guard.ALL.stream().filter(guard -> guard.hazard().matches(System.getProperty("guards", ".*")))
        .filter(guard -> !guard.hazard().equals("seedThatSparkHides") || SparkBuildInfo.spark_version().startsWith("4"))
        .map(guard -> dynamicTest(guard.hazard(), () -> assertFailsWithout(guard)));
  }

  private static void assertFailsWithout(Guard guard) throws Throwable {
    Path classes = Scratch.directory("guard");
    Path source = Files.writeString(classes.resolve(Store.name(guard.file()) + ".java"), guard.sourceWithout());
    String classPath = System.getProperty(Spark.CLASS_PATH_PROPERTY);
    assertEquals(0, ToolProvider.getSystemJavaCompiler()
        .run(null, null, null, "-proc:none", "-nowarn", "-cp", classPath, "-d", classes.toString(), source.toString()));

    Driver shared = OneJvm.driver;
    try (Driver unguarded = new Driver(Spark.LOCAL,
        Map.of(Spark.CLASS_PATH_PROPERTY, classes + File.pathSeparator + classPath))) {
      OneJvm.driver = unguarded;
      HazardsIT hazards = new HazardsIT();
      hazards.start(classes.getFileName().toString());
      Throwable failure = assertThrows(InvocationTargetException.class,
          () -> HazardsIT.class.getDeclaredMethod(guard.hazard()).invoke(hazards), guard.toString()).getCause();
      assertInstanceOf(AssertionError.class, failure);
      System.out.println("Without its guard, " + guard.hazard() + ": " + StringUtils.abbreviate(failure.getMessage(), 200));
    } finally {
      OneJvm.driver = shared;
    }
  }
}
