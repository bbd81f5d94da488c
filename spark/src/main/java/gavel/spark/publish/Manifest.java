package gavel.spark.publish;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import gavel.spark.stage.Attempt;
import gavel.spark.stage.Codec;
import gavel.spark.store.Store;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.commons.collections4.ListUtils;

/** What one attempt has staged. Only the Go driver gives an input or a claim. */
public record Manifest(List<StagedFile> files, String input, Long claim, byte[] details, Overflow overflow) {
  public Manifest {
    files = ListUtils.emptyIfNull(files);
  }

  /** Gives the manifest to commit. */
  public static Manifest of(List<StagedFile> files, Object details, Store store, Layout layout) throws IOException {
    Manifest whole = new Manifest(files, null, null, Codec.encode(details), null);
    Overflow overflow = Overflow.ifTooLong(whole, store, layout);
    return overflow == null ? whole : new Manifest(null, null, null, whole.details, overflow);
  }

  /** Also reads the first release's manifests, which mapped file names to sizes and had the details at the top level. */
  public static Manifest read(JsonNode json) throws IOException {
    if (!json.path("files").isObject()) {
      return Codec.convert(json, Manifest.class);
    }
    ObjectNode details = json.deepCopy();
    JsonNode sizes = details.remove("files");
    List<StagedFile> files = new ArrayList<>();
    sizes.fieldNames().forEachRemaining(name -> files.add(new StagedFile(name, sizes.get(name).asLong(), null)));
    return new Manifest(files, null, null, Codec.encode(details), null);
  }

  /** The manifest with all its files, also those in an overflow file. Each file names the attempt. */
  Manifest whole(Attempt attempt, Store store, Layout layout) throws IOException {
    List<StagedFile> all = overflow == null ? files : overflow.read(store, layout, Manifest.class).files;
    return new Manifest(all.stream().map(file -> file.of(attempt.name())).toList(), input, claim, details, null);
  }

  public <T> T details(Class<T> type) throws IOException {
    return Codec.decode(details, type);
  }
}
