package gavel.spark.s3;

import gavel.spark.s3.Bucket.Head;
import gavel.spark.s3.Bucket.Part;
import gavel.spark.s3.Bucket.Pending;
import java.io.IOException;
import java.lang.reflect.Method;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.hadoop.fs.s3a.S3AFileSystem;
import software.amazon.awssdk.awscore.AwsRequest;
import software.amazon.awssdk.awscore.AwsRequestOverrideConfiguration;
import software.amazon.awssdk.awscore.exception.AwsServiceException;
import software.amazon.awssdk.core.sync.RequestBody;
import software.amazon.awssdk.services.s3.S3Client;
import software.amazon.awssdk.services.s3.model.AbortMultipartUploadRequest;
import software.amazon.awssdk.services.s3.model.CompleteMultipartUploadRequest;
import software.amazon.awssdk.services.s3.model.CompletedPart;
import software.amazon.awssdk.services.s3.model.CreateMultipartUploadRequest;
import software.amazon.awssdk.services.s3.model.DeleteObjectRequest;
import software.amazon.awssdk.services.s3.model.DeleteObjectsRequest;
import software.amazon.awssdk.services.s3.model.GetObjectRequest;
import software.amazon.awssdk.services.s3.model.HeadObjectRequest;
import software.amazon.awssdk.services.s3.model.ListMultipartUploadsRequest;
import software.amazon.awssdk.services.s3.model.ListObjectsV2Request;
import software.amazon.awssdk.services.s3.model.ListPartsRequest;
import software.amazon.awssdk.services.s3.model.ObjectIdentifier;
import software.amazon.awssdk.services.s3.model.PutObjectRequest;
import software.amazon.awssdk.services.s3.model.UploadPartRequest;

/** AWS SDK v2, which S3A uses from Hadoop 3.4. It keeps to what the SDK of Hadoop 3.4.0 already had. */
final class SdkV2 implements Sdk {
  private final S3Client client;
  private final Requests requests;

  SdkV2(S3AFileSystem fs) throws ReflectiveOperationException {
    // The jar for Spark 3.5 is compiled against a Hadoop that lacks these methods.
    Method internals = S3AFileSystem.class.getMethod("getS3AInternals");
    client = (S3Client) internals.getReturnType().getMethod("getAmazonS3Client", String.class)
        .invoke(internals.invoke(fs), "Gavel");
    requests = new Requests(fs);
  }

  @Override
  public Refusal refusal(RuntimeException e) {
    return e instanceof AwsServiceException reply
        ? new Refusal(reply.statusCode(), reply.awsErrorDetails() == null ? null : reply.awsErrorDetails().errorCode())
        : null;
  }

  @Override
  public Head head(String key) throws IOException {
    var reply = client.headObject(requests.build(HeadObjectRequest.Builder.class, "newHeadObjectRequestBuilder", key).build());
    return new Head(reply.contentLength(), reply.eTag(), reply.metadata());
  }

  @Override
  public byte[] get(String key) throws IOException {
    var request = requests.build(GetObjectRequest.Builder.class, "newGetObjectRequestBuilder", key);
    return client.getObjectAsBytes(request.build()).asByteArrayUnsafe();
  }

  @Override
  public void put(String key, byte[] content, Map<String, String> headers) throws IOException {
    var request = requests.build(PutObjectRequest.Builder.class, "newPutObjectRequestBuilder", key, content.length);
    addHeaders(request, headers);
    client.putObject(request.build(), RequestBody.fromBytes(content));
  }

  @Override
  public void delete(String key, Map<String, String> headers) throws IOException {
    var request = requests.build(DeleteObjectRequest.Builder.class, "newDeleteObjectRequestBuilder", key);
    addHeaders(request, headers);
    client.deleteObject(request.build());
  }

  @Override
  public List<String> deleteBatch(List<String> keys) throws IOException {
    var objects = keys.stream().map(key -> ObjectIdentifier.builder().key(key).build()).toList();
    var request = requests.build(DeleteObjectsRequest.Builder.class, "newBulkDeleteRequestBuilder", objects);
    return client.deleteObjects(request.build()).errors().stream().map(error -> error.key()).toList();
  }

  @Override
  public Page<String> list(String prefix, Cursor from, int limit) throws IOException {
    var request = requests.build(ListObjectsV2Request.Builder.class, "newListObjectsV2RequestBuilder", prefix, limit);
    var reply = client.listObjectsV2(request.continuationToken(from.marker()).build());
    return page(reply.contents().stream().map(object -> object.key()), reply.isTruncated(), reply.nextContinuationToken(), null);
  }

  @Override
  public String createUpload(String key, Map<String, String> metadata) throws IOException {
    var request = requests.build(CreateMultipartUploadRequest.Builder.class, "newMultipartUploadRequestBuilder", key);
    return client.createMultipartUpload(request.metadata(metadata).build()).uploadId();
  }

  @Override
  public Part uploadPart(String key, String id, byte[] content) throws IOException {
    var request = requests.build(UploadPartRequest.Builder.class, "newUploadPartRequestBuilder", key, id, 1, content.length);
    var reply = client.uploadPart(request.build(), RequestBody.fromBytes(content));
    return part(reply.eTag(), reply.checksumCRC32(), reply.checksumCRC32C(), reply.checksumSHA1(), reply.checksumSHA256());
  }

  @Override
  public Page<NumberedPart> listParts(String key, String id, Cursor from, int limit) throws IOException {
    // S3A has no builder for this request. S3 wants an SSE-C key for it exactly when it wants one for a Complete.
    var like = completeRequest(key, id, List.of());
    var reply = client.listParts(ListPartsRequest.builder().bucket(like.bucket()).key(key).uploadId(id).maxParts(limit)
        .partNumberMarker(from.marker() == null ? null : Integer.valueOf(from.marker()))
        .sseCustomerAlgorithm(like.sseCustomerAlgorithm()).sseCustomerKey(like.sseCustomerKey())
        .sseCustomerKeyMD5(like.sseCustomerKeyMD5()).build());
    var parts = reply.parts().stream().map(each -> new NumberedPart(each.partNumber(),
        part(each.eTag(), each.checksumCRC32(), each.checksumCRC32C(), each.checksumSHA1(), each.checksumSHA256())));
    return page(parts, reply.isTruncated(), String.valueOf(reply.nextPartNumberMarker()), null);
  }

  @Override
  public void complete(String key, String id, List<Part> parts) throws IOException {
    var numbered = IntStream.range(0, parts.size()).mapToObj(i -> completed(i + 1, parts.get(i))).toList();
    client.completeMultipartUpload(completeRequest(key, id, numbered));
  }

  @Override
  public void abort(String key, String id) throws IOException {
    client.abortMultipartUpload(
        requests.build(AbortMultipartUploadRequest.Builder.class, "newAbortMultipartUploadRequestBuilder", key, id).build());
  }

  @Override
  public Page<Pending> listUploads(String prefix, Cursor from, int limit) throws IOException {
    var request = requests.build(ListMultipartUploadsRequest.Builder.class, "newListMultipartUploadsRequestBuilder", prefix);
    var reply = client.listMultipartUploads(
        request.keyMarker(from.marker()).uploadIdMarker(from.uploadId()).maxUploads(limit).build());
    return page(reply.uploads().stream().map(each -> new Pending(each.key(), each.uploadId())),
        reply.isTruncated(), reply.nextKeyMarker(), reply.nextUploadIdMarker());
  }

  private CompleteMultipartUploadRequest completeRequest(String key, String id, List<CompletedPart> parts) throws IOException {
    return requests.build(CompleteMultipartUploadRequest.Builder.class, "newCompleteMultipartUploadRequestBuilder",
        key, id, parts).build();
  }

  /** Keeps the timeouts that S3A has set in the same configuration. */
  private static void addHeaders(AwsRequest.Builder request, Map<String, String> headers) {
    var present = request.overrideConfiguration();
    var configuration = present == null ? AwsRequestOverrideConfiguration.builder() : present.toBuilder();
    headers.forEach(configuration::putHeader);
    request.overrideConfiguration(configuration.build());
  }

  private static <T> Page<T> page(Stream<T> items, Boolean truncated, String marker, String uploadId) {
    return new Page<>(items.toList(), Boolean.TRUE.equals(truncated) ? new Cursor(marker, uploadId) : null);
  }

  /** These are the checksums that S3A records. CRC64NVME covers a whole object, so a Complete needs none for parts. */
  private static Part part(String etag, String crc32, String crc32c, String sha1, String sha256) {
    return crc32 != null ? new Part(etag, "CRC32", crc32)
        : crc32c != null ? new Part(etag, "CRC32C", crc32c)
        : sha1 != null ? new Part(etag, "SHA1", sha1)
        : new Part(etag, sha256 != null ? "SHA256" : null, sha256);
  }

  private static CompletedPart completed(int number, Part part) {
    var builder = CompletedPart.builder().partNumber(number).eTag(part.etag());
    return (switch (String.valueOf(part.checksumAlgorithm())) {
      case "CRC32" -> builder.checksumCRC32(part.checksum());
      case "CRC32C" -> builder.checksumCRC32C(part.checksum());
      case "SHA1" -> builder.checksumSHA1(part.checksum());
      case "SHA256" -> builder.checksumSHA256(part.checksum());
      default -> builder;
    }).build();
  }
}
