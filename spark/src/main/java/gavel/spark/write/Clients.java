package gavel.spark.write;

import java.util.Collections;
import java.util.Map;
import java.util.UUID;
import java.util.WeakHashMap;
import java.util.function.Consumer;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.spark.SparkConf;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerEvent;
import org.apache.spark.sql.SparkSession;
import scala.Product;

/** Tells apart the clients of a Spark Connect or Thrift server, which are separate applications in one SparkContext. */
final class Clients {
  /** For code that runs in the driver itself, whichever session it uses. */
  static final String APPLICATION = "";
  /**
   * A prefix that differs in each server process, since a client may reuse its session's id after a restart that it did not
   * notice.
   */
  private static final String SERVER = UUID.randomUUID() + " ";
  private static final Pattern CONNECT_TAG = Pattern.compile("SparkConnect_OperationTag_User_.*?_Session_([-0-9a-fA-F]{36})_");
  private static final Map<SparkSession, String> THRIFT = Collections.synchronizedMap(new WeakHashMap<>());

  private Clients() {}

  /** The client whose statement this thread runs. */
  static String current(SparkSession session) {
    Matcher connect = CONNECT_TAG.matcher(String.valueOf(session.sparkContext().getLocalProperty("spark.job.tags")));
    if (connect.find() && !ownsServer(session.sparkContext().conf())) {
      return SERVER + connect.group(1);
    }
    return Thread.currentThread().getName().startsWith("HiveServer2-")
        ? THRIFT.computeIfAbsent(session, unseen -> UUID.randomUUID().toString()) : APPLICATION;
  }

  /** Whether the application started this Connect server for itself alone. The two are then resubmitted together. */
  private static boolean ownsServer(SparkConf conf) {
    return conf.get("spark.api.mode", "").equalsIgnoreCase("connect") || conf.contains("spark.local.connect")
        || conf.get("spark.remote", "").startsWith("local");
  }

  /** Hears of each Connect session that is closed or expires. */
  static SparkListener onLeaving(Consumer<String> action) {
    return new SparkListener() {
      @Override
      public void onOtherEvent(SparkListenerEvent event) {
        // By name, since Connect's classes are not on every class path.
        if (event instanceof Product closed && closed.productPrefix().equals("SparkListenerConnectSessionClosed")) {
          action.accept(SERVER + closed.productElement(0));
        }
      }
    };
  }
}
