package gavel.spark.harness;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.OutputStream;
import java.net.HttpURLConnection;
import java.net.InetAddress;
import java.net.Proxy;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;
import org.apache.hadoop.util.VersionInfo;
import org.apache.hadoop.yarn.conf.HAUtil;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.resourcemanager.recovery.FileSystemRMStateStore;

/**
 * Two ResourceManagers, and nodes that each have a name, a loopback address and a shuffle service. They are the minicluster's
 * daemons, started one by one: MiniYARNCluster calls every node localhost, and in its one JVM a standby does not redirect.
 */
public final class YarnFleet implements AutoCloseable {
  static final String DONE = "done: ";
  private static final String INCLUDE_FILE = "include";
  private static final String EXCLUDE_FILE = "exclude.xml";
  /** Five ports for each ResourceManager, with the web ports first, and then one for the shuffle services. */
  private static final int PORTS = 11;

  private final Path directory = Scratch.directory("yarn");
  private final Path hadoopConf = Files.createDirectory(directory.resolve("conf"));
  private final Path hostsFile = directory.resolve("hosts");
  private final int firstPort = GavelCluster.freePorts(PORTS);
  private final List<Child> managers;
  private final Child nodeManagers;
  private int active;

  /** No node runs yet. Both ResourceManagers start with the excluded ones in their file. */
  public YarnFleet(List<String> nodes, List<String> excluded) throws Exception {
    List<String> addresses = new ArrayList<>(List.of("127.0.0.1 localhost " + InetAddress.getLocalHost().getHostName()));
    nodes.forEach(node -> addresses.add("127.0.0." + (addresses.size() + 1) + " " + node));
    Files.write(hostsFile, addresses);
    Files.write(hadoopConf.resolve(INCLUDE_FILE), nodes);
    writeExcludeFile(excluded.stream().collect(Collectors.toMap(node -> node, node -> 0)));
    try (OutputStream site = Files.newOutputStream(hadoopConf.resolve("yarn-site.xml"))) {
      settings().writeXml(site);
    }
    managers = List.of(jvm(), jvm());
    nodeManagers = jvm();
    try {
      run(managers.get(0), "manager rm0");
      run(managers.get(1), "manager rm1");
      run(managers.get(active), "activate");
      admitNodes();
    } catch (Exception | AssertionError e) {
      close();
      throw e;
    }
  }

  private Child jvm() throws IOException {
    return Spark.java(YarnFleetMain.class.getName(),
        Map.of(Spark.CLASS_PATH_PROPERTY, Yarn.classPath(hadoopConf), "jdk.net.hosts.file", hostsFile.toString()), Map.of());
  }

  private YarnConfiguration settings() {
    YarnConfiguration conf = YarnMain.settings();
    conf.set("hadoop.tmp.dir", directory.resolve("tmp").toString());
    conf.set(YarnConfiguration.FS_NODE_ATTRIBUTE_STORE_ROOT_DIR, directory.resolve("attributes").toUri().toString());
    // The FIFO scheduler fails to report on an application once a node has left.
    conf.unset(YarnConfiguration.RM_SCHEDULER);
    conf.set("yarn.scheduler.capacity.root.queues", "default");
    conf.set("yarn.scheduler.capacity.root.default.capacity", "100");
    conf.setBoolean(YarnConfiguration.RM_HA_ENABLED, true);
    conf.setBoolean(YarnConfiguration.AUTO_FAILOVER_ENABLED, false);
    conf.set(YarnConfiguration.RM_HA_IDS, "rm0,rm1");
    int port = firstPort;
    for (String key : List.of(YarnConfiguration.RM_WEBAPP_ADDRESS, YarnConfiguration.RM_ADDRESS,
        YarnConfiguration.RM_ADMIN_ADDRESS, YarnConfiguration.RM_SCHEDULER_ADDRESS,
        YarnConfiguration.RM_RESOURCE_TRACKER_ADDRESS)) {
      conf.set(HAUtil.addSuffix(key, "rm0"), "localhost:" + port++);
      conf.set(HAUtil.addSuffix(key, "rm1"), "localhost:" + port++);
    }
    conf.setLong(YarnConfiguration.RESOURCEMANAGER_CONNECT_RETRY_INTERVAL_MS, 200);
    // Applications and their containers outlive a failover.
    conf.setBoolean(YarnConfiguration.RECOVERY_ENABLED, true);
    conf.set(YarnConfiguration.RM_STORE, FileSystemRMStateStore.class.getName());
    conf.set(YarnConfiguration.FS_RM_STATE_STORE_URI, directory.resolve("state").toUri().toString());
    conf.setLong(YarnConfiguration.RM_WORK_PRESERVING_RECOVERY_SCHEDULING_WAIT_MS, 0);

    conf.set(YarnConfiguration.RM_NODES_INCLUDE_FILE_PATH, hadoopConf.resolve(INCLUDE_FILE).toString());
    conf.set(YarnConfiguration.RM_NODES_EXCLUDE_FILE_PATH, excludeFile().toString());
    conf.setBoolean("yarn.resourcemanager.enable-tracking-for-unregistered-nodes", true);

    // Each container fills a node.
    conf.setInt(YarnConfiguration.NM_PMEM_MB, 1024);
    conf.setBoolean(YarnConfiguration.NM_CONTAINER_MONITOR_ENABLED, false);
    conf.setLong(YarnConfiguration.NM_RESOURCE_MON_INTERVAL_MS, 0);
    conf.set(YarnConfiguration.NM_AUX_SERVICES, NodeShuffleService.NAME);
    conf.set(String.format(YarnConfiguration.NM_AUX_SERVICE_FMT, NodeShuffleService.NAME), NodeShuffleService.class.getName());
    conf.setInt(NodeShuffleService.PORT_KEY, port);
    return conf;
  }

  /**
   * False on Hadoop 3.3, whose shaded jars bring another JSON writer.
   * That gives the list of nodes a shape that no real installation has.
   */
  public static boolean answersAsInstalled() {
    return !VersionInfo.getVersion().startsWith("3.3.");
  }

  /** Starts a driver in client mode, so that the test can talk to it. */
  public Child driver(Class<?> main, String... args) throws IOException {
    Map<String, String> properties = Yarn.containerSettings(directory, "-Djdk.net.hosts.file=" + hostsFile);
    properties.putAll(Map.of(Spark.CLASS_PATH_PROPERTY, Yarn.classPath(hadoopConf), "jdk.net.hosts.file", hostsFile.toString(),
        "spark.yarn.am.extraJavaOptions", properties.get("spark.executor.extraJavaOptions"), "spark.executor.memory", "512m",
        NodeShuffleService.PORT_KEY, "" + (firstPort + PORTS - 1)));
    properties.putAll(Map.of("spark.master", "yarn", "spark.app.name", main.getSimpleName(), "spark.driver.host", "127.0.0.1"));
    return Spark.java(main.getName(), properties, Map.of("HADOOP_CONF_DIR", hadoopConf.toString()), args);
  }

  public String urls() {
    return "127.0.0.1:" + firstPort + ",127.0.0.1:" + (firstPort + 1);
  }

  public Path excludeFile() {
    return hadoopConf.resolve(EXCLUDE_FILE);
  }

  public void start(String node) throws Exception {
    run(nodeManagers, "node " + node);
  }

  /** Replaces the exclude file, and does as {@code yarn rmadmin -refreshNodes -g}. */
  public void exclude(Map<String, Integer> secondsByNode) throws Exception {
    writeExcludeFile(secondsByNode);
    run(managers.get(active), "refresh");
  }

  private void writeExcludeFile(Map<String, Integer> secondsByNode) throws IOException {
    StringBuilder hosts = new StringBuilder();
    secondsByNode.forEach((node, seconds) ->
        hosts.append("<host><name>" + node + "</name><timeout>" + seconds + "</timeout></host>"));
    Path next = Files.writeString(directory.resolve("next"), "<hosts>" + hosts + "</hosts>");
    Files.move(next, excludeFile(), StandardCopyOption.ATOMIC_MOVE);
  }

  /** The standby takes over. No node registers with it until {@link #admitNodes}. */
  public void failOver() throws Exception {
    run(managers.get(active), "deactivate");
    active = 1 - active;
    run(managers.get(active), "activate");
  }

  /**
   * Hadoop sends the event that makes an unregistered node LOST before it adds the node, which stays NEW if the event
   * wins that race. This sends it again.
   */
  public void expireUnregisteredNodes() throws Exception {
    run(managers.get(active), "expire");
  }

  public void admitNodes() throws Exception {
    run(managers.get(active), "admit");
  }

  /** The state of each node in the active ResourceManager's list, by its id, which is HOST:PORT. */
  public Map<String, String> nodes() throws IOException {
    URI list = URI.create("http://127.0.0.1:" + (firstPort + active) + "/ws/v1/cluster/nodes");
    HttpURLConnection connection = (HttpURLConnection) list.toURL().openConnection(Proxy.NO_PROXY);
    connection.setRequestProperty("Accept", "application/json");
    String id = answersAsInstalled() ? "id" : "nodeId";
    Map<String, String> states = new TreeMap<>();
    for (JsonNode node : new ObjectMapper().readTree(connection.getInputStream()).findParents(id)) {
      states.put(node.path(id).asText(), node.path("state").asText());
    }
    return states;
  }

  public void awaitState(String node, String state) throws Exception {
    nodeManagers.await(node + " to be " + state, () ->
        nodes().entrySet().stream().anyMatch(one -> one.getKey().startsWith(node + ":") && one.getValue().equals(state)));
  }

  /** A node shuts down some time after the ResourceManager has listed it as gone. */
  public void awaitShutdown(String node) throws Exception {
    nodeManagers.awaitOutput(NodeShuffleService.STOPPED + node);
  }

  private static void run(Child jvm, String command) throws Exception {
    int start = jvm.output().length();
    jvm.tell(command);
    jvm.await(command, () -> jvm.output().indexOf(DONE + command, start) >= 0);
  }

  @Override
  public void close() {
    nodeManagers.close();
    managers.forEach(Child::close);
  }
}
