package gavel.spark.harness;

import java.io.BufferedReader;
import java.io.File;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.ha.HAServiceProtocol.RequestSource;
import org.apache.hadoop.ha.HAServiceProtocol.StateChangeRequestInfo;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.yarn.api.records.DecommissionType;
import org.apache.hadoop.yarn.api.records.NodeState;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.server.api.protocolrecords.RefreshNodesRequest;
import org.apache.hadoop.yarn.server.api.protocolrecords.RegisterNodeManagerRequest;
import org.apache.hadoop.yarn.server.api.protocolrecords.RegisterNodeManagerResponse;
import org.apache.hadoop.yarn.server.nodemanager.NodeManager;
import org.apache.hadoop.yarn.server.resourcemanager.AdminService;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceTrackerService;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNode;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNodeEvent;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNodeEventType;

/**
 * A JVM of a {@link YarnFleet}: one ResourceManager, or all the nodes.
 * It reads commands from its input, and echoes each when done.
 */
final class YarnFleetMain {
  private static final StateChangeRequestInfo BY_HAND = new StateChangeRequestInfo(RequestSource.REQUEST_BY_USER);

  /** No node registers until this is complete, so that a test can see the list of a ResourceManager that has heard from none. */
  private final CompletableFuture<Void> admission = new CompletableFuture<>();
  private ResourceManager manager;

  public static void main(String[] args) {
    try {
      DefaultMetricsSystem.setMiniClusterMode(true);
      YarnFleetMain jvm = new YarnFleetMain();
      BufferedReader commands = new BufferedReader(new InputStreamReader(System.in));
      for (String command; (command = commands.readLine()) != null; ) {
        jvm.run(command.split(" "));
        System.out.println(YarnFleet.DONE + command);
      }
    } catch (Exception | LinkageError e) {
      e.printStackTrace();
    }
    System.exit(1); // Hadoop's threads would keep the JVM alive.
  }

  private void run(String[] command) throws Exception {
    switch (command[0]) {
      case "node" -> startNode(command[1]);
      case "manager" -> startManager(command[1]);
      case "activate" -> admin().transitionToActive(BY_HAND);
      case "deactivate" -> admin().transitionToStandby(BY_HAND);
      case "refresh" -> admin().refreshNodes(RefreshNodesRequest.newInstance(DecommissionType.GRACEFUL));
      case "expire" -> expireUnregistered();
      case "admit" -> admission.complete(null);
      default -> throw new IllegalArgumentException(command[0]);
    }
  }

  private AdminService admin() {
    return manager.getRMContext().getRMAdminService();
  }

  private void startManager(String id) {
    manager = new ResourceManager() {
      @Override
      protected ResourceTrackerService createResourceTrackerService() {
        return new ResourceTrackerService(rmContext, nodesListManager, nmLivelinessMonitor,
            rmContext.getContainerTokenSecretManager(), rmContext.getNMTokenSecretManager()) {
          @Override
          public RegisterNodeManagerResponse registerNodeManager(RegisterNodeManagerRequest request)
              throws YarnException, IOException {
            admission.join();
            return super.registerNodeManager(request);
          }
        };
      }
    };
    Configuration conf = new YarnConfiguration();
    conf.set(YarnConfiguration.RM_HA_ID, id);
    manager.init(conf);
    manager.start();
  }

  private void expireUnregistered() {
    for (RMNode node : manager.getRMContext().getRMNodes().values()) {
      if (node.getState() == NodeState.NEW) {
        manager.getRMContext().getDispatcher().getEventHandler()
            .handle(new RMNodeEvent(node.getNodeID(), RMNodeEventType.EXPIRE));
      }
    }
  }

  private static void startNode(String host) {
    Configuration conf = new YarnConfiguration();
    conf.set(YarnConfiguration.NM_BIND_HOST, host);
    for (String key : List.of(YarnConfiguration.NM_ADDRESS, YarnConfiguration.NM_LOCALIZER_ADDRESS,
        YarnConfiguration.NM_WEBAPP_ADDRESS)) {
      conf.set(key, host + ":0");
    }
    conf.set(YarnConfiguration.NM_LOCAL_DIRS, new File(host, "local").getAbsolutePath());
    conf.set(YarnConfiguration.NM_LOG_DIRS, new File(host, "logs").getAbsolutePath());
    NodeManager node = new NodeManager();
    node.init(conf);
    node.start();
  }
}
