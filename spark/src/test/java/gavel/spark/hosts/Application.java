package gavel.spark.hosts;

import com.fasterxml.jackson.databind.JsonNode;
import gavel.spark.client.Client;
import gavel.spark.harness.Await;
import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.spark.FetchFailed;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerStageSubmitted;
import org.apache.spark.scheduler.SparkListenerTaskEnd;
import org.apache.spark.scheduler.TaskSchedulerImpl;

/** A driver that runs the methods named on its standard input, so that many cases share its JVMs. */
abstract class Application {
  static final String PASSED = "<passed>";
  static final String END = "<end>";

  final ShuffleServices shuffleServices = new ShuffleServices();
  /** The number of attempts, by stage id. */
  final Map<Integer, Integer> attempts = new ConcurrentHashMap<>();
  final Queue<FetchFailed> fetchFailures = new ConcurrentLinkedQueue<>();
  /** Gavel's names for the hosts that Spark knows only by an alias. */
  final Map<String, String> gavelNames = new HashMap<>();
  Client gavel;
  JavaSparkContext spark;
  String job;
  private String servers;
  private Path gates;

  public static void main(String[] args) throws Exception {
    Application application = (Application) Class.forName(args[0]).getDeclaredConstructor().newInstance();
    application.servers = args[1];
    application.gavel = new Client(args[1], Duration.ofMinutes(1));
    application.gates = Path.of(args[2]);
    BufferedReader steps = new BufferedReader(new InputStreamReader(System.in));
    for (String step; (step = steps.readLine()) != null; ) {
      try {
        System.out.println(PASSED + application.run(step.split(" ")) + END);
      } catch (ReflectiveOperationException e) {
        e.printStackTrace();
        System.out.println(END);
      }
    }
    System.exit(0);
  }

  /** A step is a method's name, and then its arguments. */
  private Object run(String[] step) throws ReflectiveOperationException {
    for (Class<?> type = getClass(); type != null; type = type.getSuperclass()) {
      for (Method method : type.getDeclaredMethods()) {
        if (method.getName().equals(step[0]) && method.getParameterCount() == step.length - 1) {
          return method.invoke(this, (Object[]) Arrays.copyOfRange(step, 1, step.length));
        }
      }
    }
    throw new NoSuchMethodException(step[0]);
  }

  /** Starts a context with an executor on each standalone Worker. */
  void begin(String job, Map<String, String> settings) throws Exception {
    shuffleServices.startAll();
    startContext(job, settings);
    Await.until("three executors", () -> Standalone.HOSTS.stream().allMatch(scheduler()::hasExecutorsAliveOnHost));
    forgetEvents();
  }

  /** Replaces the SparkContext with one under that job or, given none, with stock Spark. */
  void startContext(String job, Map<String, String> settings) {
    if (spark != null) {
      spark.stop();
    }
    this.job = job;
    SparkConf conf = new SparkConf().set("spark.shuffle.service.enabled", "true").set("spark.locality.wait", "0");
    if (job != null) {
      conf.set("spark.plugins", "gavel.spark.GavelPlugin").set("spark.gavel.servers", servers)
          .set("spark.gavel.job", job);
    }
    settings.forEach(conf::set);
    spark = new JavaSparkContext(conf);
    spark.sc().addSparkListener(new SparkListener() {
      @Override
      public void onStageSubmitted(SparkListenerStageSubmitted event) {
        attempts.merge(event.stageInfo().stageId(), 1, Integer::sum);
      }

      @Override
      public void onTaskEnd(SparkListenerTaskEnd event) {
        if (event.reason() instanceof FetchFailed failure) {
          fetchFailures.add(failure);
        }
      }
    });
  }

  TaskSchedulerImpl scheduler() {
    return (TaskSchedulerImpl) spark.sc().taskScheduler();
  }

  void awaitEvents() throws Exception {
    spark.sc().listenerBus().waitUntilEmpty(Await.LIMIT.toMillis());
  }

  void forgetEvents() throws Exception {
    awaitEvents();
    attempts.clear();
    fetchFailures.clear();
  }

  /** The number of attempts of the last stage, which reads the shuffle. */
  int readerAttempts() throws Exception {
    awaitEvents();
    return attempts.get(Collections.max(attempts.keySet()));
  }

  Gate gate() throws Exception {
    return new Gate(Files.createTempDirectory(gates, "gate").toFile());
  }

  /** Cancels all jobs and opens all gates, so that a case that failed does not hold up the next. */
  void endJobs() throws Exception {
    spark.cancelAllJobs();
    for (File directory : gates.toFile().listFiles()) {
      new Gate(directory).open();
    }
  }

  JavaRDD<Integer> tasks(int count) {
    return spark.parallelize(Collections.nCopies(count, 1), count);
  }

  /** Finds the hosts that take tasks. Spark gives one of the first tasks to each idle executor that it may use. */
  Set<String> hostsUsed() throws Exception {
    Await.until("idle executors", () -> scheduler().runningTasksByExecutors().values().forall(n -> n.equals(0)));
    return new TreeSet<>(tasks(6).map(one -> Gate.here()).collect());
  }

  /** Waits until the driver's scheduler sees the hosts as blacklisted, or as not. */
  void awaitBlacklisted(boolean blacklisted, List<String> hosts) throws Exception {
    Await.until(hosts + " blacklisted: " + blacklisted, () -> {
      synchronized (scheduler()) {
        return hosts.stream().allMatch(host -> scheduler().healthTrackerOpt().get().isNodeExcluded(host) == blacklisted);
      }
    });
  }

  private String gavelName(String host) {
    return gavelNames.getOrDefault(host, host);
  }

  void decommission(String host, String timeout) {
    gavel.call("DecommissionHost", Client.object().put("host", gavelName(host)).put("timeout", timeout));
  }

  void call(String method, String host) {
    gavel.call(method, Client.object().put("host", gavelName(host)));
  }

  JsonNode describe(String name) {
    for (JsonNode host : gavel.call("ListHosts", Client.object().put("job", job)).path("hosts")) {
      if (host.path("host").asText().equals(gavelName(name))) {
        return host;
      }
    }
    return Client.object();
  }
}
