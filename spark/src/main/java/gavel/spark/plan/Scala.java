package gavel.spark.plan;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import scala.Product;
import scala.Tuple2;
import scala.collection.Iterator;

/** Conversions that read the same in Scala 2.12 and 2.13. */
public final class Scala {
  private Scala() {}

  public static <T> List<T> list(scala.collection.Iterable<T> items) {
    return list(items.iterator());
  }

  public static <T> List<T> list(Iterator<T> items) {
    List<T> list = new ArrayList<>();
    while (items.hasNext()) {
      list.add(items.next());
    }
    return list;
  }

  public static Map<String, String> sorted(scala.collection.Map<String, String> map) {
    Map<String, String> sorted = new TreeMap<>();
    for (Tuple2<String, String> entry : list(map.iterator())) {
      sorted.put(entry._1(), entry._2());
    }
    return sorted;
  }

  /** A copy of a case class's instance with one field changed. Its own copy method differs between versions of Spark. */
  @SuppressWarnings("unchecked")
  public static <T extends Product> T with(T original, int field, Object value) {
    List<Object> fields = list(original.productIterator());
    fields.set(field, value);
    try {
      return (T) Arrays.stream(original.getClass().getConstructors())
          .filter(constructor -> constructor.getParameterCount() == fields.size()).findFirst().orElseThrow()
          .newInstance(fields.toArray());
    } catch (ReflectiveOperationException e) {
      throw new IllegalStateException("Gavel does not know this Spark's " + original.productPrefix(), e);
    }
  }

  public static <T> scala.collection.immutable.List<T> seq(List<? extends T> items) {
    scala.collection.immutable.List<T> seq = scala.collection.immutable.List$.MODULE$.empty();
    for (int i = items.size() - 1; i >= 0; i--) {
      seq = new scala.collection.immutable.$colon$colon<>(items.get(i), seq);
    }
    return seq;
  }
}
