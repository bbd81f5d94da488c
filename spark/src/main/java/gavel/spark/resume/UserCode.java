package gavel.spark.resume;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.ObjectOutputStream;
import java.io.UncheckedIOException;
import java.lang.invoke.SerializedLambda;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import org.apache.spark.api.python.PythonFunction;
import org.apache.spark.broadcast.Broadcast;
import org.apache.spark.sql.internal.SQLConf;
import org.apache.spark.util.AccumulatorV2;
import org.apache.spark.util.Utils;
import scala.reflect.ClassTag$;

/**
 * Bytes that change when a user's function does. They hold the function and what it captured. What it calls or imports is
 * covered by a version that the user names, or else by its {@link Surroundings}.
 */
public final class UserCode {
  public static final String VERSION = "spark.gavel.codeVersion";
  /** An obstacle, since the accumulator would miss what the kept tasks had added. */
  private static final String ACCUMULATES = "a user function adds to an accumulator";

  private UserCode() {}

  /** Whether the versions of Spark and Java fix that class's code. Hive's functions are wrappers of users' classes. */
  public static boolean isSparks(Class<?> type) {
    String name = type.getName();
    return type.isArray() ? isSparks(type.componentType()) : type.getClassLoader() == null || name.startsWith("scala.")
        || name.startsWith("org.apache.spark.") && !name.startsWith("org.apache.spark.sql.hive.");
  }

  static byte[] jvm(String version, Object function) {
    try {
      return serialize(version, function);
    } catch (UncheckedIOException e) {
      throw new NotRepeatable("a " + function.getClass().getName() + " in its plan cannot be read: " + e.getCause());
    }
  }

  static String python(SQLConf conf, PythonFunction function) {
    return pythonVersion(conf, function) + " " + HexFormat.of().formatHex(pickle(function));
  }

  public static byte[] serialize(String version, Object function) {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (ObjectOutputStream out = new WithClassFiles(bytes)) {
      out.writeUTF(version);
      out.writeObject(function);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return bytes.toByteArray();
  }

  public static byte[] pickle(PythonFunction function) {
    if (!function.broadcastVars().isEmpty()) {
      throw new NotRepeatable("a user function reads a broadcast variable");
    }
    byte[] pickle = (byte[]) function.command().toArray(ClassTag$.MODULE$.apply(byte.class));
    if (new String(pickle, StandardCharsets.ISO_8859_1).contains("_deserialize_accumulator")) {
      throw new NotRepeatable(ACCUMULATES);
    }
    return pickle;
  }

  public static String jvmVersion(SQLConf conf) {
    try {
      return version(conf).isEmpty() ? Surroundings.ofJvmFunction() : version(conf);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  public static String pythonVersion(SQLConf conf, PythonFunction function) {
    try {
      if (version(conf).isEmpty()) {
        Surroundings.checkPythonFunction(function, pickle(function));
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return version(conf) + " " + function.pythonVer();
  }

  private static String version(SQLConf conf) {
    return conf.getConfString(VERSION, "");
  }

  /** Serializes an object, and beside it the class files of what it holds. */
  private static final class WithClassFiles extends ObjectOutputStream {
    private final ByteArrayOutputStream bytes;

    WithClassFiles(ByteArrayOutputStream bytes) throws IOException {
      super(bytes);
      this.bytes = bytes;
      enableReplaceObject(true);
    }

    @Override
    protected Object replaceObject(Object object) throws IOException {
      if (object instanceof Broadcast) {
        throw new NotRepeatable("a user function reads a broadcast variable");
      }
      if (object instanceof AccumulatorV2) {
        throw new NotRepeatable(ACCUMULATES);
      }
      if (object instanceof SerializedLambda lambda) {
        addClassFile(lambda.getImplClass());
      }
      return object;
    }

    @Override
    protected void annotateClass(Class<?> type) throws IOException {
      if (!type.isArray() && type.getClassLoader() != null) {
        addClassFile(type.getName().replace('.', '/'));
      }
    }

    private void addClassFile(String name) throws IOException {
      try (InputStream in = Utils.getContextOrSparkClassLoader().getResourceAsStream(name + ".class")) {
        if (in == null) {
          throw new NotRepeatable("the code of " + name + " cannot be read");
        }
        in.transferTo(bytes);
      }
    }
  }
}
