package gavel.spark.publish;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.IntStream;
import org.apache.commons.lang3.exception.ExceptionUtils;
import org.apache.spark.util.ThreadUtils;

/** Makes many calls to a store, a limited number at a time. */
final class Parallel {
  private static final ExecutorService THREADS = ThreadUtils.newDaemonCachedThreadPool("gavel-publish");

  interface Call<T, R> {
    R apply(T item) throws IOException;
  }

  interface Step<T> {
    void accept(T item) throws IOException;
  }

  private Parallel() {}

  /** Starts no more calls after one has failed, and returns only once none is under way. One worker is the caller's thread. */
  static <T, R> List<R> map(int workers, List<T> items, Call<T, R> call) throws IOException {
    List<R> results = new ArrayList<>(Collections.nCopies(items.size(), null));
    AtomicInteger next = new AtomicInteger();
    AtomicReference<Throwable> failure = new AtomicReference<>();
    Runnable worker = () -> {
      for (int i = next.getAndIncrement(); i < items.size() && failure.get() == null; i = next.getAndIncrement()) {
        try {
          results.set(i, call.apply(items.get(i)));
        } catch (IOException | RuntimeException | Error e) {
          failure.compareAndSet(null, e);
        }
      }
    };
    List<CompletableFuture<Void>> others = IntStream.range(1, Math.min(workers, items.size()))
        .mapToObj(unused -> CompletableFuture.runAsync(worker, THREADS)).toList();
    worker.run();
    others.forEach(CompletableFuture::join);
    return failure.get() == null ? results : ExceptionUtils.rethrow(failure.get());
  }

  static <T> void forEach(int workers, List<T> items, Step<T> step) throws IOException {
    map(workers, items, item -> {
      step.accept(item);
      return null;
    });
  }

  static <T> List<T> filter(int workers, List<T> items, Call<T, Boolean> test) throws IOException {
    List<Boolean> kept = map(workers, items, test);
    return IntStream.range(0, items.size()).filter(kept::get).mapToObj(items::get).toList();
  }
}
