package gavel.spark.client;

import java.net.http.HttpHeaders;

/**
 * What a response says about who leads. The term rises with each leader of one cluster, and is zero if none is known.
 * The leader's address is empty if the server that answered leads.
 */
record Leadership(String cluster, long term, String leader) {
  static Leadership of(HttpHeaders headers) {
    long term = headers.firstValue("Gavel-Term").filter(text -> text.matches("\\d{1,18}")).map(Long::parseLong).orElse(0L);
    return new Leadership(headers.firstValue("Gavel-Cluster").orElse(""), term, headers.firstValue("Gavel-Leader").orElse(""));
  }
}
