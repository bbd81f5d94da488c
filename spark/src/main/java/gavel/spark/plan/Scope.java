package gavel.spark.plan;

import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.spark.SparkContext;
import org.apache.spark.SparkContext$;
import scala.Option;

/**
 * Holds a value while an action runs. A ThreadLocal would not do: Spark runs parts of an action in other threads, which inherit
 * only its local properties.
 */
public final class Scope<T> {
  private final String property;
  private final Map<String, T> values = new ConcurrentHashMap<>();

  public Scope(String property) {
    this.property = property;
  }

  public void run(T value, Runnable action) {
    SparkContext spark = SparkContext.getOrCreate();
    String outer = spark.getLocalProperty(property);
    String id = UUID.randomUUID().toString();
    values.put(id, value);
    spark.setLocalProperty(property, id);
    try {
      action.run();
    } finally {
      spark.setLocalProperty(property, outer);
      values.remove(id);
    }
  }

  /** Null outside {@link #run}. */
  public T current() {
    Option<SparkContext> spark = SparkContext$.MODULE$.getActive();
    return spark.isEmpty() ? null : values.get(String.valueOf(spark.get().getLocalProperty(property)));
  }
}
