package gavel.spark.plan;

import java.lang.reflect.Field;

/** Spark's private fields, for the few places where it has no hook. */
public final class Fields {
  private Fields() {}

  public static Object get(Class<?> type, Object holder, String name) {
    try {
      return field(type, name).get(holder);
    } catch (ReflectiveOperationException e) {
      throw unknown(type, e);
    }
  }

  public static void set(Class<?> type, Object holder, String name, Object value) {
    try {
      field(type, name).set(holder, value);
    } catch (ReflectiveOperationException e) {
      throw unknown(type, e);
    }
  }

  private static Field field(Class<?> type, String name) throws NoSuchFieldException {
    Field field = type.getDeclaredField(name);
    field.setAccessible(true);
    return field;
  }

  private static IllegalStateException unknown(Class<?> type, Exception cause) {
    return new IllegalStateException("Gavel does not know this Spark's " + type.getSimpleName(), cause);
  }
}
