package gavel.spark.s3;

import com.amazonaws.AmazonServiceException;
import com.amazonaws.services.s3.AmazonS3;
import com.amazonaws.services.s3.model.AbortMultipartUploadRequest;
import com.amazonaws.services.s3.model.CompleteMultipartUploadRequest;
import com.amazonaws.services.s3.model.DeleteObjectRequest;
import com.amazonaws.services.s3.model.DeleteObjectsRequest;
import com.amazonaws.services.s3.model.GetObjectMetadataRequest;
import com.amazonaws.services.s3.model.GetObjectRequest;
import com.amazonaws.services.s3.model.InitiateMultipartUploadRequest;
import com.amazonaws.services.s3.model.ListMultipartUploadsRequest;
import com.amazonaws.services.s3.model.ListObjectsV2Request;
import com.amazonaws.services.s3.model.ListPartsRequest;
import com.amazonaws.services.s3.model.MultiObjectDeleteException;
import com.amazonaws.services.s3.model.ObjectMetadata;
import com.amazonaws.services.s3.model.PartETag;
import com.amazonaws.services.s3.model.PutObjectRequest;
import com.amazonaws.services.s3.model.UploadPartRequest;
import gavel.spark.s3.Bucket.Head;
import gavel.spark.s3.Bucket.Part;
import gavel.spark.s3.Bucket.Pending;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.lang.reflect.Field;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.hadoop.fs.s3a.S3AFileSystem;

/** AWS SDK v1, which S3A uses in Hadoop 3.3. It has no checksums of parts. */
final class SdkV1 implements Sdk {
  private final AmazonS3 client;
  private final Requests requests;

  SdkV1(S3AFileSystem fs) throws ReflectiveOperationException {
    // The public getter logs a warning at every call.
    Field field = S3AFileSystem.class.getDeclaredField("s3");
    field.setAccessible(true);
    client = (AmazonS3) field.get(fs);
    requests = new Requests(fs);
  }

  @Override
  public Refusal refusal(RuntimeException e) {
    return e instanceof AmazonServiceException reply ? new Refusal(reply.getStatusCode(), reply.getErrorCode()) : null;
  }

  @Override
  public Head head(String key) throws IOException {
    var reply = client.getObjectMetadata(requests.build(GetObjectMetadataRequest.class, "newGetObjectMetadataRequest", key));
    return new Head(reply.getContentLength(), reply.getETag(), reply.getUserMetadata());
  }

  @Override
  public byte[] get(String key) throws IOException {
    try (var reply = client.getObject(requests.build(GetObjectRequest.class, "newGetObjectRequest", key))) {
      return reply.getObjectContent().readAllBytes();
    }
  }

  @Override
  public void put(String key, byte[] content, Map<String, String> headers) throws IOException {
    var metadata = requests.build(ObjectMetadata.class, "newObjectMetadata", content.length);
    var request = requests.build(PutObjectRequest.class, "newPutObjectRequest", key, metadata, new ByteArrayInputStream(content));
    headers.forEach(request::putCustomRequestHeader);
    client.putObject(request);
  }

  @Override
  public void delete(String key, Map<String, String> headers) throws IOException {
    var request = requests.build(DeleteObjectRequest.class, "newDeleteObjectRequest", key);
    headers.forEach(request::putCustomRequestHeader);
    client.deleteObject(request);
  }

  @Override
  public List<String> deleteBatch(List<String> keys) throws IOException {
    var objects = keys.stream().map(DeleteObjectsRequest.KeyVersion::new).toList();
    try {
      client.deleteObjects(requests.build(DeleteObjectsRequest.class, "newBulkDeleteRequest", objects).withQuiet(true));
      return List.of();
    } catch (MultiObjectDeleteException e) {
      return e.getErrors().stream().map(error -> error.getKey()).toList();
    }
  }

  @Override
  public Page<String> list(String prefix, Cursor from, int limit) throws IOException {
    var reply = client.listObjectsV2(requests.build(ListObjectsV2Request.class, "newListObjectsV2Request", prefix, limit)
        .withContinuationToken(from.marker()));
    return new Page<>(reply.getObjectSummaries().stream().map(object -> object.getKey()).toList(),
        reply.isTruncated() ? new Cursor(reply.getNextContinuationToken(), null) : null);
  }

  @Override
  public String createUpload(String key, Map<String, String> metadata) throws IOException {
    var request = requests.build(InitiateMultipartUploadRequest.class, "newMultipartUploadRequest", key);
    metadata.forEach(request.getObjectMetadata()::addUserMetadata);
    return client.initiateMultipartUpload(request).getUploadId();
  }

  @Override
  public Part uploadPart(String key, String id, byte[] content) throws IOException {
    var request = requests.build(UploadPartRequest.class, "newUploadPartRequest",
        key, id, 1, content.length, new ByteArrayInputStream(content), 0);
    return new Part(client.uploadPart(request).getETag(), null, null);
  }

  @Override
  public Page<NumberedPart> listParts(String key, String id, Cursor from, int limit) throws IOException {
    // S3A has no builder for this request. The bucket's name, which may be an access point's ARN, comes from another one.
    var request = new ListPartsRequest(abortRequest(key, id).getBucketName(), key, id).withMaxParts(limit);
    var reply = client.listParts(request.withPartNumberMarker(from.marker() == null ? null : Integer.valueOf(from.marker())));
    var parts = reply.getParts().stream().map(one -> new NumberedPart(one.getPartNumber(), new Part(one.getETag(), null, null)));
    return new Page<>(parts.toList(),
        reply.isTruncated() ? new Cursor(String.valueOf(reply.getNextPartNumberMarker()), null) : null);
  }

  @Override
  public void complete(String key, String id, List<Part> parts) throws IOException {
    var numbered = IntStream.range(0, parts.size()).mapToObj(i -> new PartETag(i + 1, parts.get(i).etag())).toList();
    client.completeMultipartUpload(
        requests.build(CompleteMultipartUploadRequest.class, "newCompleteMultipartUploadRequest", key, id, numbered));
  }

  @Override
  public void abort(String key, String id) throws IOException {
    client.abortMultipartUpload(abortRequest(key, id));
  }

  @Override
  public Page<Pending> listUploads(String prefix, Cursor from, int limit) throws IOException {
    var request = requests.build(ListMultipartUploadsRequest.class, "newListMultipartUploadsRequest", prefix);
    var reply = client.listMultipartUploads(
        request.withKeyMarker(from.marker()).withUploadIdMarker(from.uploadId()).withMaxUploads(limit));
    return new Page<>(reply.getMultipartUploads().stream().map(each -> new Pending(each.getKey(), each.getUploadId())).toList(),
        reply.isTruncated() ? new Cursor(reply.getNextKeyMarker(), reply.getNextUploadIdMarker()) : null);
  }

  private AbortMultipartUploadRequest abortRequest(String key, String id) throws IOException {
    return requests.build(AbortMultipartUploadRequest.class, "newAbortMultipartUploadRequest", key, id);
  }
}
