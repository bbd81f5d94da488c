package gavel.spark.write;

import gavel.spark.plan.Fields;
import gavel.spark.plan.Plans;
import gavel.spark.plan.Scala;
import gavel.spark.resume.NotRepeatable;
import gavel.spark.resume.UserCode;
import gavel.spark.rule.Digest;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.function.Supplier;
import org.apache.spark.Partition;
import org.apache.spark.api.python.PythonFunction;
import org.apache.spark.api.python.PythonRDD;
import org.apache.spark.rdd.MapPartitionsRDD;
import org.apache.spark.rdd.ParallelCollectionPartition;
import org.apache.spark.rdd.ParallelCollectionRDD;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.internal.SQLConf;

/** The part of a {@link QueryDigest} that is the user's code. */
final class CodeDigest {
  private final SQLConf conf;
  private final Digest functions;
  private final Digest version;
  private boolean hasJvmVersion;
  private boolean unreadable;
  private boolean callsUnknownCode;

  CodeDigest(SQLConf conf, Digest functions, Digest version) {
    this.conf = conf;
    this.functions = functions;
    this.version = version;
  }

  /** Whether a function has data that cannot be hashed, such as a broadcast variable. */
  boolean unreadable() {
    return unreadable;
  }

  boolean callsUnknownCode() {
    return callsUnknownCode;
  }

  void addJvm(Object function) {
    addFunction(() -> UserCode.serialize("", function));
    addJvmVersion();
  }

  void addJvmVersion() {
    if (!hasJvmVersion) {
      hasJvmVersion = true;
      addVersion(() -> UserCode.jvmVersion(conf));
    }
  }

  void addPython(PythonFunction function) {
    addFunction(() -> UserCode.pickle(function));
    addVersion(() -> UserCode.pythonVersion(conf, function));
  }

  /** Hashes an RDD from PySpark's createDataFrame, whose pickled rows the driver still has. Returns false for any other RDD. */
  boolean addIfFromPythonDriver(RDD<?> rdd, Digest rows) {
    List<RDD<?>> chain = Plans.nodes(rdd);
    if (!(chain.get(0) instanceof ParallelCollectionRDD) || chain.stream().noneMatch(PythonRDD.class::isInstance)
        || !chain.stream().skip(1).allMatch(next -> next instanceof PythonRDD || next instanceof MapPartitionsRDD)) {
      return false;
    }
    for (Partition partition : chain.get(0).partitions()) {
      for (Object batch : Scala.list(((ParallelCollectionPartition<?>) partition).values())) {
        if (!(batch instanceof byte[] pickled)) {
          return false;
        }
        rows.add(pickled);
      }
    }
    chain.stream().filter(PythonRDD.class::isInstance)
        .forEach(python -> addFunction(() -> UserCode.pickle((PythonFunction) Fields.get(PythonRDD.class, python, "func"))));
    // The functions may be the user's, and may fetch data that the rows only refer to.
    callsUnknownCode = true;
    return true;
  }

  private void addFunction(Supplier<byte[]> bytes) {
    try {
      functions.add(bytes.get());
    } catch (NotRepeatable | UncheckedIOException e) {
      unreadable = true;
    }
  }

  private void addVersion(Supplier<String> name) {
    try {
      version.add(name.get());
    } catch (NotRepeatable | UncheckedIOException e) {
      callsUnknownCode = true;
    }
  }
}
