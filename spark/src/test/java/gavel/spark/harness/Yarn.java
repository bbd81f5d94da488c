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
  private static final String CHEAP = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData";

  private final Path directory = Scratch.directory("yarn");
  private final Path hadoopConf = Files.createDirectory(directory.resolve("conf"));
  private final String classPath = classPath();
  private final Child cluster;

  public Yarn() throws Exception {
    cluster = Spark.java(YarnMain.class.getName(), Map.of("java.class.path", classPath), Map.of(),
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

  /** Runs spark-submit in cluster mode, with one executor. It exits when the application's last attempt has ended. */
  public Child submit(Class<?> main, Map<String, String> settings, String... args) throws IOException {
    Map<String, String> properties = new HashMap<>(settings);
    properties.put("java.class.path", classPath + File.pathSeparator + hadoopConf);
    properties.put("spark.yarn.stagingDir", directory.toUri().toString());
    properties.put("spark.executor.instances", "1");
    // The containers share this machine's files, so no jar need be uploaded.
    String sparkYarn = "local:" + JARS.resolve("spark-yarn_" + System.getProperty("gavel.scala") + ".jar");
    properties.put("spark.yarn.jars", sparkYarn);
    for (String role : List.of("driver", "executor")) {
      properties.put("spark." + role + ".extraClassPath", classPath);
      properties.put("spark." + role + ".extraJavaOptions", CHEAP);
    }
    for (String environment : List.of("spark.yarn.appMasterEnv.", "spark.executorEnv.")) {
      properties.put(environment + "SPARK_LOCAL_IP", "127.0.0.1");
      properties.put(environment + "SPARK_LOCAL_HOSTNAME", "127.0.0.1");
    }
    // Spark insists on an application's jar, though the main class is on the class path.
    List<String> arguments = new ArrayList<>(
        List.of("--master", "yarn", "--deploy-mode", "cluster", "--class", main.getName(), sparkYarn));
    arguments.addAll(List.of(args));
    return Spark.java(SparkSubmit.class.getName(), properties, Map.of("HADOOP_CONF_DIR", hadoopConf.toString()),
        arguments.toArray(String[]::new));
  }

  @Override
  public void close() {
    cluster.close();
  }
}
