package gavel.spark.publish;

import java.util.UUID;

/** Random names in hex. */
final class Nonces {
  private Nonces() {}

  static String next() {
    return UUID.randomUUID().toString().replace("-", "");
  }
}
