package gavel.spark.publish;

import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;

/** The messages of publishing.proto, read from its text, since the jar has no generated code. */
final class Schema {
  private static final Pattern BLOCK = Pattern.compile("(?ms)^(?:message|enum) (\\w+) \\{(.*?)^}");
  private static final Pattern FIELD = Pattern.compile("(?m)^ +(repeated )?(?:(\\w+) )?(\\w+) = \\d+;");

  /** An enum's values are fields with no type. */
  private record Field(String type, boolean repeated) {}

  private final Map<String, Map<String, Field>> types = new HashMap<>();

  Schema() throws IOException {
    for (MatchResult block : BLOCK.matcher(Files.readString(Path.of("../api/gavel/v1/publishing.proto"))).results().toList()) {
      Map<String, Field> fields = new HashMap<>();
      FIELD.matcher(block.group(2)).results().forEach(field -> fields.put(
          Pattern.compile("_([a-z])").matcher(field.group(3)).replaceAll(letter -> letter.group(1).toUpperCase(Locale.ROOT)),
          new Field(field.group(2), field.group(1) != null)));
      types.put(block.group(1), fields);
    }
  }

  /** Fails unless the value is in protobuf's JSON form for that type. */
  void check(String type, JsonNode value) {
    boolean fits = switch (type) {
      case "string" -> value.isTextual();
      case "bytes" -> value.isTextual() && value.asText().matches("[A-Za-z0-9+/]*=*");
      case "bool" -> value.isBoolean();
      case "uint32", "uint64", "int64" -> value.asText().matches("\\d+");
      default -> value.isObject() || (value.isTextual() && types.get(type).containsKey(value.asText()));
    };
    assertTrue(fits, value + " is no " + type);
    value.fieldNames().forEachRemaining(name -> {
      Field field = types.get(type).get(name);
      assertNotNull(field, type + " has no field " + name);
      JsonNode inner = value.get(name);
      if (field.repeated()) {
        assertTrue(inner.isArray() || inner.isNull(), name + " is no list");
        inner.forEach(item -> check(field.type(), item));
      } else if (!inner.isNull()) {
        check(field.type(), inner);
      }
    });
  }
}
