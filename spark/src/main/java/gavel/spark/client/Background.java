package gavel.spark.client;

import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/** The threads that all clients share. Nothing closes a client, so they must not keep the JVM from exiting. */
final class Background {
  private static final ExecutorService THREADS = Executors.newCachedThreadPool(task -> {
    // The thread inherits no thread-locals, which would keep alive the state of whichever Spark task came first.
    Thread thread = new Thread(null, task, "gavel-client", 0, false);
    thread.setDaemon(true);
    return thread;
  });

  private Background() {}

  static Future<?> start(Runnable task) {
    return THREADS.submit(task);
  }
}
