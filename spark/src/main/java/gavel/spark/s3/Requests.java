package gavel.spark.s3;

import java.io.IOException;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import org.apache.hadoop.fs.s3a.S3AFileSystem;
import org.apache.hadoop.fs.s3a.api.RequestFactory;

/**
 * Builds requests with S3A's RequestFactory, which adds the settings for encryption, ACL, storage class and checksums.
 *
 * <p>It uses reflection because one jar serves every Hadoop, and most releases add or drop a parameter of these methods.
 */
final class Requests {
  private static final Method[] METHODS = RequestFactory.class.getMethods();

  private final RequestFactory factory;

  Requests(S3AFileSystem fs) {
    factory = fs.getRequestFactory();
  }

  /** Calls the method that takes these arguments in this order. Its other parameters get false, default options or null. */
  <T> T build(Class<T> type, String name, Object... given) throws IOException {
    try {
      for (Method method : METHODS) {
        Object[] arguments = method.getName().equals(name) ? fit(method.getParameterTypes(), given) : null;
        if (arguments != null) {
          return type.cast(method.invoke(factory, arguments));
        }
      }
      throw new NoSuchMethodException(name);
    } catch (InvocationTargetException e) {
      if (e.getCause() instanceof IOException refused) {
        throw refused;
      }
      throw new IllegalArgumentException("S3A's " + name + " failed: " + e.getCause(), e.getCause());
    } catch (ReflectiveOperationException e) {
      // Unchecked, so that it is not retried.
      throw new UnsupportedOperationException("Gavel does not know this release of hadoop-aws: " + e, e);
    }
  }

  /** The arguments for these parameter types, or null if some of the given arguments fit none. */
  private static Object[] fit(Class<?>[] types, Object[] given) throws ReflectiveOperationException {
    Object[] arguments = new Object[types.length];
    int used = 0;
    for (int i = 0; i < types.length; i++) {
      boolean fits = used < given.length
          && (types[i] == int.class || types[i] == long.class ? Integer.class : types[i]).isInstance(given[used]);
      arguments[i] = fits ? given[used++] : neutral(types[i]);
    }
    return used == given.length ? arguments : null;
  }

  private static Object neutral(Class<?> type) throws ReflectiveOperationException {
    if (type.getSimpleName().equals("PutObjectOptions")) {
      try {
        return type.getMethod("defaultOptions").invoke(null);
      } catch (NoSuchMethodException older) {
        return type.getMethod("keepingDirs").invoke(null);
      }
    }
    return type == boolean.class ? false : null;
  }
}
