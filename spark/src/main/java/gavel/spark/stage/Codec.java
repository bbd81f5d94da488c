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
  /** Records of format 1 have no "format" field. The fields that format 2 added are null in them. */
  private static final int FORMAT = 2;
  private static final ObjectMapper JSON = new ObjectMapper();

  private Codec() {}

  public static byte[] encode(Object value) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (GZIPOutputStream zipped = new GZIPOutputStream(bytes)) {
      zipped.write(plain(value, true));
    }
    return bytes.toByteArray();
  }

  /** Encodes without gzip, for the files of an output's log, which people may want to read. */
  public static byte[] plain(Object value, boolean withFormat) throws IOException {
    JsonNode json = JSON.valueToTree(value);
    if (withFormat && json instanceof ObjectNode object) {
      object.put("format", FORMAT);
    }
    return JSON.writeValueAsBytes(json);
  }

  public static <T> T convert(JsonNode json, Class<T> type) throws IOException {
    return JSON.treeToValue(json, type);
  }

  public static <T> T decode(byte[] bytes, Class<T> type) throws IOException {
    boolean zipped = bytes.length > 0 && bytes[0] == (byte) GZIPInputStream.GZIP_MAGIC;
    JsonNode json = zipped ? JSON.readTree(new GZIPInputStream(new ByteArrayInputStream(bytes))) : JSON.readTree(bytes);
    if (json.path("format").asInt() > FORMAT) {
      throw new IllegalStateException("This Gavel job has records of format " + json.path("format").asInt()
          + ", and this jar reads up to format " + FORMAT + ". Submit it with the newer jar that wrote them");
    }
    if (json instanceof ObjectNode object) {
      object.remove("format");
    }
    return convert(json, type);
  }
}
