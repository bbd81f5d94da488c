package gavel.spark.publish;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import gavel.spark.publish.Changes.Removal;
import gavel.spark.publish.LogEntry.Kind;
import gavel.spark.publish.LogEntry.Writer;
import gavel.spark.publish.StagedFile.Upload;
import gavel.spark.s3.Bucket.Part;
import gavel.spark.stage.Attempt;
import gavel.spark.stage.Codec;
import gavel.spark.store.LocalStore;
import gavel.spark.store.Store;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Checks the stored records against publishing.proto, and against the examples that Go reads too. */
@Tag("sample")
class RecordsTest {
  private static final Path EXAMPLES = Path.of("../driver/testdata/publishing/records");
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final Attempt ATTEMPT = new Attempt(3, 0, 1);
  private static final Scope SCOPE = Scope.of(List.of("day=1"), true);
  private static final byte[] DETAILS = {-1, -2, 3};

  private final Store store = new LocalStore();
  @TempDir
  private Path directory;

  static List<String> examples() throws IOException {
    try (Stream<Path> files = Files.list(EXAMPLES)) {
      return files.map(file -> file.getFileName().toString()).toList();
    }
  }

  private static ObjectNode example(String name) throws IOException {
    return (ObjectNode) JSON.readTree(EXAMPLES.resolve(name).toFile());
  }

  /** Reads the JSON as the jar reads that kind of record. */
  private static Object read(String example, JsonNode json) throws IOException {
    byte[] bytes = JSON.writeValueAsBytes(json);
    return switch (example.split("[-.]")[0]) {
      case "manifest" -> Manifest.read(Codec.decode(bytes, JsonNode.class));
      case "plan" -> Plan.read(bytes);
      case "entry" -> Codec.decode(bytes, LogEntry.class);
      case "changes" -> Codec.decode(bytes, Changes.class);
      default -> throw new AssertionError("An unknown kind of record: " + example);
    };
  }

  private static JsonNode written(Object record) throws IOException {
    return JSON.readTree(Codec.plain(record, !(record instanceof Changes)));
  }

  private static void assertFitsSchema(Object record) throws IOException {
    new Schema().check(record.getClass().getSimpleName(), written(record));
  }

  /** Compares text, since protobuf writes a long as a string and reads it as either. */
  private static void assertHasAllOf(JsonNode expected, JsonNode actual, String where) {
    if (expected.isObject()) {
      expected.fieldNames().forEachRemaining(name -> assertHasAllOf(expected.get(name), actual.path(name), where + "." + name));
    } else if (expected.isArray()) {
      assertEquals(expected.size(), actual.size(), where);
      for (int i = 0; i < expected.size(); i++) {
        assertHasAllOf(expected.get(i), actual.path(i), where + "." + i);
      }
    } else {
      assertEquals(expected.asText(), actual.asText(), where);
    }
  }

  @ParameterizedTest
  @MethodSource("examples")
  void anExampleIsReadWithNothingLost(String name) throws IOException {
    Object record = read(name, example(name));
    assertHasAllOf(example(name), written(record), name);
    assertFitsSchema(record);
  }

  @Test
  void everyFieldIsWrittenAsTheSchemaHasIt() throws IOException {
    Upload upload = new Upload("id", List.of(new Part("e", "CRC32", "c")), "0f");
    StagedFile file = new StagedFile("a/b", 1L << 40, "ab", upload, ATTEMPT.name());
    Overflow overflow = new Overflow("overflow-0f", "ab");
    assertFitsSchema(new Manifest(List.of(file), "in", 7L, DETAILS, overflow));
    assertFitsSchema(new Plan("s3a://bucket/out", 7, SCOPE, List.of("old"), true, DETAILS, overflow));
    assertFitsSchema(new Changes(List.of(file), List.of(new Removal("a/b", file), new Removal("c", null)), "etag", "witness"));
    for (Kind kind : Kind.values()) {
      assertFitsSchema(new LogEntry(kind, new Writer("cluster", "job", 42, "write-0"), "0f", true, SCOPE, "ab", file));
    }
  }

  /** Too many for Gavel even when gzipped. */
  private static List<String> manyNames() {
    return Stream.generate(() -> Nonces.next() + Nonces.next() + Nonces.next()).limit(25_000).toList();
  }

  private Layout stagedLayout() throws IOException {
    Layout layout = new Layout(directory + "/out", "tag");
    store.makeDirectories(layout.staging());
    return layout;
  }

  @Test
  void aLongManifestOverflows() throws IOException {
    Layout layout = stagedLayout();
    List<StagedFile> files = manyNames().stream().map(name -> new StagedFile(name, 1, null)).toList();
    byte[] committed = Codec.encode(Manifest.of(files, Map.of("rows", 5), store, layout));
    assertTrue(committed.length < 1_000);

    Manifest manifest = Manifest.read(Codec.decode(committed, JsonNode.class));
    assertFitsSchema(manifest);
    Manifest whole = manifest.whole(ATTEMPT, store, layout);
    assertEquals(files.stream().map(file -> file.of(ATTEMPT.name())).toList(), whole.files());
    assertEquals(Map.of("rows", 5), whole.details(Map.class));

    store.write(layout.staging(manifest.overflow().file()), "{}".getBytes(UTF_8));
    assertThrows(LostException.class, () -> manifest.whole(ATTEMPT, store, layout));
  }

  @Test
  void aLongPlanOverflows() throws IOException {
    Layout layout = stagedLayout();
    List<String> removals = manyNames();
    byte[] sealed = Codec.encode(new Plan("file:/out", 7, SCOPE, removals, true, DETAILS, null).fitted(store, layout));
    assertTrue(sealed.length < 1_000);

    Plan plan = Plan.read(sealed);
    assertFitsSchema(plan);
    assertFalse(plan.ofFirstRelease());
    assertEquals(removals, plan.allRemovals(store, layout));
    assertEquals(List.of(7L, SCOPE, true), List.of(plan.logPosition(), plan.scope(), plan.marker()));
    assertArrayEquals(DETAILS, plan.details());

    store.deleteTree(layout.staging());
    assertThrows(LostException.class, () -> plan.allRemovals(store, layout));
  }

  @ParameterizedTest
  @ValueSource(strings = {"manifest.json", "plan.json", "entry-mark.json"})
  void aNewerFormatIsRefused(String name) throws IOException {
    JsonNode newer = example(name).put("format", 3);
    assertTrue(assertThrows(IllegalStateException.class, () -> read(name, newer)).getMessage().contains("format 3"));
  }

  @ParameterizedTest
  @ValueSource(strings = {"../beside", "a/../../beside", "/etc/file", "a//b", ".", ""})
  void aNameThatLeadsOutOfTheOutputIsRefused(String name) throws IOException {
    assertRefused("manifest.json", "/files/0", "name", name);
    assertRefused("entry-mark.json", "/marker", "name", name);
    assertRefused("changes.json", "/files/0", "name", name);
    assertRefused("changes.json", "/files/0", "attempt", name);
    assertRefused("changes.json", "/removals/0", "name", name);
    assertRefused("changes.json", "/removals/0/tombstone", "name", name);
    ObjectNode plan = example("plan.json");
    plan.putArray("removals").add(name);
    assertRefused("plan.json", plan);
  }

  private static void assertRefused(String example, String object, String field, String name) throws IOException {
    ObjectNode json = example(example);
    assertNotNull(((ObjectNode) json.at(object)).replace(field, json.textNode(name)));
    assertRefused(example, json);
  }

  private static void assertRefused(String example, JsonNode json) {
    assertTrue(assertThrows(IOException.class, () -> read(example, json)).getMessage().contains("inside the output"));
  }
}
