package gavel.spark.harness;

import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.spark.launcher.JavaModuleOptions;

/** Starts Spark's JVMs from the tests' own class path, cheaply and on loopback. */
public final class Spark {
  /** Two executor JVMs of one core each. */
  public static final String CLUSTER = "local-cluster[2,1,1024]";
  /** One JVM, where separate executors would prove nothing. A task is tried twice. */
  public static final String LOCAL = "local[2,2]";

  /** A property that gives the new JVM another class path. */
  public static final String CLASS_PATH_PROPERTY = "java.class.path";

  private static final String CHEAP = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData "
      + "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote";
  private static final String CLASS_PATH = System.getProperty(CLASS_PATH_PROPERTY);

  private Spark() {}

  /** Runs an application's driver. Its log, and its executors' logs, go in a new scratch directory. */
  public static Child submit(Class<?> main, String master, Map<String, String> settings, String... args)
      throws IOException {
    Map<String, String> all = new HashMap<>();
    all.put("spark.master", master);
    all.put("spark.app.name", main.getSimpleName());
    all.put("spark.driver.host", "127.0.0.1");
    all.put("spark.driver.bindAddress", "127.0.0.1");
    all.put("spark.executor.extraClassPath", CLASS_PATH);
    all.put("spark.executor.extraJavaOptions", CHEAP);
    all.put("spark.sql.shuffle.partitions", "4");
    all.putAll(settings);
    return java(main.getName(), all, Map.of(), args);
  }

  /** Runs any class, such as Spark's Master or Worker, with these system properties and variables. */
  public static Child java(String main, Map<String, String> properties, Map<String, String> variables, String... args)
      throws IOException {
    Path home = Scratch.directory(main.substring(main.lastIndexOf('.') + 1));
    // A Worker starts executors only from what looks like an installation.
    Files.createDirectory(home.resolve("jars"));
    Files.createFile(home.resolve("RELEASE"));
    Path temporary = Files.createDirectory(home.resolve("tmp"));

    Map<String, String> environment = new HashMap<>(Map.of(
        "SPARK_HOME", home.toString(), "SPARK_SCALA_VERSION", System.getProperty("gavel.scala"),
        "SPARK_LOCAL_IP", "127.0.0.1", "SPARK_LOCAL_HOSTNAME", "127.0.0.1",
        "JAVA_HOME", System.getProperty("java.home")));
    environment.putAll(variables);

    List<String> command = new ArrayList<>();
    command.add(String.join(File.separator, System.getProperty("java.home"), "bin", "java"));
    command.addAll(List.of((CHEAP + " " + JavaModuleOptions.defaultModuleOptions()).split(" +")));
    command.addAll(List.of("-Xmx1g", "-Djava.io.tmpdir=" + temporary, "-Dspark.ui.enabled=false",
        "-Dspark.master.rest.enabled=false", "-cp", properties.getOrDefault(CLASS_PATH_PROPERTY, CLASS_PATH)));
    properties.forEach((key, value) -> command.add("-D" + key + "=" + value));
    command.add(main);
    command.addAll(List.of(args));
    return new Child(home.resolve("log"), home, environment, command);
  }
}
