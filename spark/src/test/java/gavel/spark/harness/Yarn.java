package gavel.spark.harness;

import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.spark.deploy.SparkSubmit;

/** Hadoop's YARN minicluster on loopback. It has a JVM of its own, so closing it also ends every container. */
public final class Yarn implements AutoCloseable {
  /** The build puts spark-yarn here, with what the minicluster lacks. */
  private static final Path JARS = Scratch.build().resolve("yarn-jars");
  private static final String SPARK_YARN = "local:" + JARS.resolve("spark-yarn_" + System.getProperty("gavel.scala") + ".jar");
  private static final String CHEAP = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData";

  private final Path directory = Scratch.directory("yarn");
  private final Path hadoopConf = Files.createDirectory(directory.resolve("conf"));
  private final Child cluster;

  public Yarn() throws Exception {
    cluster = Spark.java(YarnMain.class.getName(), Map.of("java.class.path", classPath()), Map.of(),
        hadoopConf.resolve("yarn-site.xml").toString());
    try {
      cluster.awaitOutput(YarnMain.READY);
    } catch (Exception | AssertionError e) {
      cluster.close();
      throw e;
    }
  }

  private static String classPath() {
    List<String> entries = new ArrayList<>(List.of(System.getProperty("java.class.path").split(File.pathSeparator)));
    for (File jar : JARS.toFile().listFiles()) {
      entries.add(jar.toString());
    }
    return String.join(File.pathSeparator, entries);
  }

  static String classPath(Path hadoopConf) {
    return classPath() + File.pathSeparator + hadoopConf;
  }

  /** The containers share this machine's files, so no jar need be uploaded. */
  static Map<String, String> containerSettings(Path staging, String javaOptions) {
    Map<String, String> settings = new HashMap<>();
    settings.put("spark.yarn.stagingDir", staging.toUri().toString());
    settings.put("spark.yarn.jars", SPARK_YARN);
    for (String role : List.of("driver", "executor")) {
      settings.put("spark." + role + ".extraClassPath", classPath());
      settings.put("spark." + role + ".extraJavaOptions", CHEAP + " " + javaOptions);
    }
    for (String environment : List.of("spark.yarn.appMasterEnv.", "spark.executorEnv.")) {
      settings.put(environment + "SPARK_LOCAL_IP", "127.0.0.1");
      settings.put(environment + "SPARK_LOCAL_HOSTNAME", "127.0.0.1");
    }
    return settings;
  }

  /** Runs spark-submit in cluster mode, with one executor. It exits when the application's last attempt has ended. */
  public Child submit(Class<?> main, Map<String, String> settings, String... args) throws IOException {
    Map<String, String> properties = new HashMap<>(settings);
    properties.putAll(containerSettings(directory, ""));
    properties.put("java.class.path", classPath(hadoopConf));
    properties.put("spark.executor.instances", "1");
    // Spark insists on an application's jar, though the main class is on the class path.
    List<String> arguments = new ArrayList<>(
        List.of("--master", "yarn", "--deploy-mode", "cluster", "--class", main.getName(), SPARK_YARN));
    arguments.addAll(List.of(args));
    return Spark.java(SparkSubmit.class.getName(), properties, Map.of("HADOOP_CONF_DIR", hadoopConf.toString()),
        arguments.toArray(String[]::new));
  }

  @Override
  public void close() {
    cluster.close();
  }
}
