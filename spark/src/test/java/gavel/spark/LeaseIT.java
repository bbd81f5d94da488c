package gavel.spark;

import static org.junit.jupiter.api.Assertions.assertEquals;

import gavel.spark.client.Client;
import gavel.spark.harness.Child;
import gavel.spark.harness.GavelCluster;
import gavel.spark.harness.Spark;
import org.apache.spark.sql.SparkSession;
import org.junit.jupiter.api.Test;

class LeaseIT {
  public static void main(String[] args) {
    SparkSession spark = SparkSession.builder().getOrCreate();
    spark.range(10).javaRDD().count();
    spark.stop();
  }

  @Test
  void anApplicationReleasesItsJob() throws Exception {
    try (GavelCluster gavel = new GavelCluster();
        Child driver = Spark.submit(LeaseIT.class, Spark.CLUSTER, gavel.settings("j"))) {
      driver.awaitSuccess();
      assertEquals("LEASE_STATE_RELEASED",
          gavel.client().call("GetJob", Client.object().put("job", "j")).path("lease").asText());
    }
  }
}
