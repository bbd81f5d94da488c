package gavel.spark.stage;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.util.zip.GZIPInputStream;
import java.util.zip.GZIPOutputStream;

/** How manifests, plans and receipts are stored: as JSON, gzipped because file names repeat and Gavel has limits. */
public final class Codec {
  /** Format 1 has no such field. Format 2 only added fields, which are null when format 1 is read. */
  private static final int FORMAT = 2;
  private static final ObjectMapper JSON = new ObjectMapper();

  private Codec() {}

  public static byte[] encode(Object value) throws IOException {
    JsonNode json = JSON.valueToTree(value);
    if (json instanceof ObjectNode object) {
      object.put("format", FORMAT);
    }
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    JSON.writeValue(new GZIPOutputStream(bytes), json);
    return bytes.toByteArray();
  }

  public static <T> T decode(byte[] bytes, Class<T> type) throws IOException {
    JsonNode json = JSON.readTree(new GZIPInputStream(new ByteArrayInputStream(bytes)));
    if (json.path("format").asInt() > FORMAT) {
      throw new IllegalStateException("This Gavel job has records of format " + json.path("format").asInt()
          + ", and this jar reads up to format " + FORMAT + ". Submit it with the newer jar that wrote them");
    }
    if (json instanceof ObjectNode object) {
      object.remove("format");
    }
    return JSON.treeToValue(json, type);
  }
}
