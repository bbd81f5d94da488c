package gavel.spark.rule;

import gavel.spark.rule.Step.Save;
import java.util.List;
import java.util.Map;

/** Runs a generated application's steps, on a model or on Spark. */
public interface Machine {
  enum Kill { NEVER, BEFORE_SEALING, WHILE_PUBLISHING }

  /** Gavel has stopped the application. */
  final class Stopped extends Exception {
    public Stopped(String message) {
      super(message);
    }
  }

  /** The application has failed by itself, as on a source that does not exist. */
  final class Failed extends Exception {
    public Failed(String message) {
      super(message);
    }
  }

  void submit(Map<String, String> settings) throws Exception;

  /** Stops the application in good order. */
  void stop() throws Exception;

  void save(Save save, Kill kill) throws Exception;

  /** Creates or rewrites a file, as someone outside the job would. */
  void put(String place, String file, List<String> rows) throws Exception;

  void deleteFile(String place, String file) throws Exception;

  void delete(String place) throws Exception;

  void empty(String place) throws Exception;

  void move(String from, String to) throws Exception;

  /** Whether Gavel has warned that it wrote a stand-in there. */
  boolean stoodIn(String place) throws Exception;

  /** Each place that has rows, with those rows in order. */
  Map<String, List<String>> rows() throws Exception;
}
