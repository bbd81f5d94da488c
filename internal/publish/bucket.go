package publish

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

const (
	bucketWorkers = 64
	// keysInRequest is S3's limit on a listing and on a delete.
	keysInRequest = 1000

	nonceMetadata  = "gavel-nonce"
	sha256Metadata = "gavel-sha256"
)

// bucket is the tree of an output on S3.
type bucket struct {
	client *s3.Client
	name   *string
	prefix string
}

func newBucket(client *s3.Client, location string) bucket {
	name, prefix, _ := strings.Cut(strings.TrimPrefix(location, bucketScheme), "/")
	return bucket{name: &name, prefix: prefix, client: s3.New(client.Options(), func(o *s3.Options) {
		// With the SDK's own checksums, a driver would have to know them to complete an upload. Each part is sent with its
		// MD5 instead.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		o.Retryer = retry.AddWithErrorCodes(o.Retryer, "ConditionalRequestConflict", "OperationAborted", "InternalError")
	})}
}

func (b bucket) key(name string) *string { return new(path.Join(b.prefix, name)) }

func (b bucket) locate(name string) string { return bucketScheme + path.Join(*b.name, *b.key(name)) }

func (bucket) workers() int { return bucketWorkers }

func hasStatus(err error, status int) bool {
	reply, ok := errors.AsType[*awshttp.ResponseError](err)
	return ok && reply.HTTPStatusCode() == status
}

func hasCode(err error, code string) bool {
	refusal, ok := errors.AsType[smithy.APIError](err)
	return ok && refusal.ErrorCode() == code
}

// about adds the object's URL to an error of the SDK.
func (b bucket) about(name string, err error) error {
	switch {
	case err == nil:
		return nil
	case hasCode(err, "NoSuchKey") || hasCode(err, "NotFound"):
		err = fs.ErrNotExist
	case hasCode(err, "NoSuchBucket"):
		err = errors.New("there is no such bucket")
	}
	return fmt.Errorf("%s: %w", b.locate(name), err)
}

func (b bucket) openFile(ctx context.Context, name string) (io.ReadCloser, error) {
	object, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: b.name, Key: b.key(name)})
	if err != nil {
		return nil, b.about(name, err)
	}
	return object.Body, nil
}

func (b bucket) read(ctx context.Context, name string) ([]byte, error) {
	content, err := b.openFile(ctx, name)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	data, err := io.ReadAll(content)
	return data, b.about(name, err)
}

func (b bucket) write(ctx context.Context, name string, data []byte) error {
	return b.put(ctx, name, data, nil)
}

func (b bucket) create(ctx context.Context, name string, data []byte, _ string) error {
	return b.put(ctx, name, data, new("*"))
}

func (b bucket) put(ctx context.Context, name string, data []byte, ifNoneMatch *string) error {
	sum, err := contentMD5(bytes.NewReader(data))
	if err == nil {
		_, err = b.client.PutObject(ctx, &s3.PutObjectInput{Bucket: b.name, Key: b.key(name), Body: bytes.NewReader(data), ContentMD5: sum, IfNoneMatch: ifNoneMatch})
	}
	if hasStatus(err, http.StatusPreconditionFailed) {
		err = fs.ErrExist
	}
	return b.about(name, err)
}

// head gives nil if there is no such object.
func (b bucket) head(ctx context.Context, name string) (*s3.HeadObjectOutput, error) {
	object, err := b.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: b.name, Key: b.key(name)})
	if hasStatus(err, http.StatusNotFound) {
		return nil, nil
	}
	return object, b.about(name, err)
}

// deleteIfMatch does nothing if the object is gone, or has a different ETag.
func (b bucket) deleteIfMatch(ctx context.Context, name, etag string) error {
	_, err := b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: b.name, Key: b.key(name), IfMatch: quoted(etag)})
	if hasStatus(err, http.StatusPreconditionFailed) || hasStatus(err, http.StatusNotFound) {
		return nil
	}
	return b.about(name, err)
}

func quoted(etag string) *string { return new(`"` + etag + `"`) }

func unquoted(etag *string) string { return strings.Trim(aws.ToString(etag), `"`) }

// walk gives the names of all the objects under a directory, relative to it, in order.
func (b bucket) walk(ctx context.Context, dir string, pageSize int) iter.Seq2[string, error] {
	prefix := strings.TrimPrefix(*b.key(dir)+"/", "/")
	return func(yield func(string, error) bool) {
		pages := s3.NewListObjectsV2Paginator(b.client, &s3.ListObjectsV2Input{
			Bucket: b.name, Prefix: &prefix, MaxKeys: new(int32(min(pageSize, keysInRequest))), EncodingType: types.EncodingTypeUrl,
		})
		for pages.HasMorePages() {
			page, err := pages.NextPage(ctx)
			if err != nil {
				yield("", b.about(dir, err))
				return
			}
			for _, object := range page.Contents {
				key := aws.ToString(object.Key)
				if page.EncodingType == types.EncodingTypeUrl {
					key, err = url.QueryUnescape(key)
				}
				// Consoles and S3A put an empty object where a directory would be.
				if !strings.HasSuffix(key, "/") && !yield(strings.TrimPrefix(key, prefix), b.about(dir, err)) {
					return
				}
			}
		}
	}
}

func (b bucket) list(ctx context.Context, dir string, limit int) ([]string, error) {
	var found []string
	for name, err := range b.walk(ctx, dir, limit) {
		if found = append(found, name); err != nil {
			return nil, err
		} else if len(found) == limit {
			break
		}
	}
	return found, nil
}

func (b bucket) children(ctx context.Context, dir string, limit int) ([]string, error) {
	found, err := b.list(ctx, dir, limit)
	for i, name := range found {
		found[i], _, _ = strings.Cut(name, "/")
	}
	return slices.Compact(found), err
}

func (b bucket) removeAll(ctx context.Context, dir string) error {
	found, err := b.list(ctx, dir, noLimit)
	if err != nil {
		return err
	}
	return b.delete(ctx, dir, found)
}

// delete sends no condition, so it is only for Gavel's own objects, whose names are never used again.
func (b bucket) delete(ctx context.Context, dir string, found []string) error {
	return inParallel(ctx, bucketWorkers, slices.Collect(slices.Chunk(found, keysInRequest)), func(_ int, some []string) error {
		request := &s3.DeleteObjectsInput{Bucket: b.name, Delete: &types.Delete{Quiet: new(true)}}
		for _, name := range some {
			request.Delete.Objects = append(request.Delete.Objects, types.ObjectIdentifier{Key: b.key(path.Join(dir, name))})
		}
		reply, err := b.client.DeleteObjects(ctx, request)
		if err == nil && len(reply.Errors) > 0 {
			err = fmt.Errorf("cannot delete %q: %s", aws.ToString(reply.Errors[0].Key), aws.ToString(reply.Errors[0].Code))
		}
		return b.about(dir, err)
	})
}

func (b bucket) anyFile(ctx context.Context) (string, error) {
	for name, err := range b.walk(ctx, "", noLimit) {
		if err != nil || !strings.HasPrefix(name, PrivateDir+"/") {
			return name, err
		}
	}
	return "", nil
}

func (b bucket) hasFile(ctx context.Context, name string) (bool, error) {
	object, err := b.head(ctx, name)
	return object != nil, err
}

// holds implements tree. A file that was staged as an upload is in place only if that very upload made the object.
func (b bucket) holds(ctx context.Context, file *gavelv1.StagedFile, byContent bool) (bool, error) {
	object, err := b.head(ctx, file.GetName())
	switch {
	case object == nil || aws.ToInt64(object.ContentLength) != file.GetSize():
		return false, err
	case file.GetUpload() != nil:
		return object.Metadata[nonceMetadata] == file.GetUpload().GetNonce(), nil
	case !byContent || object.Metadata[sha256Metadata] == file.GetSha256():
		return true, nil
	}
	// The object may be a copy that has lost the metadata, so compare its content.
	content, err := b.openFile(ctx, file.GetName())
	if err != nil {
		return false, err
	}
	defer content.Close()
	_, sum, err := hashAll(content)
	return sum == file.GetSha256(), b.about(file.GetName(), err)
}

// checkWay implements store. On S3 a key can be both a file and a prefix, so the only obstacle is an object that the writer
// may not replace.
func (b bucket) checkWay(ctx context.Context, published names, removed map[string]bool, overwrite bool) error {
	if overwrite {
		return nil
	}
	for name, err := range b.walk(ctx, "", noLimit) {
		if err != nil {
			return err
		} else if published.hasFile(name) && !removed[name] {
			return errAppeared(b.locate(name))
		}
	}
	return nil
}

var errUnsafeStore = errors.New("cannot publish safely")

// probe fails unless the S3 server honours the two conditions that fence a deposed driver. Some servers accept the headers
// and ignore them.
func (b bucket) probe(ctx context.Context, name string) error {
	refused := func(ignored, harm string) error {
		_, _ = b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: b.name, Key: b.key(name)}) // The error below matters more.
		return fmt.Errorf("%w to %s: its server does not honour %s, so %s", errUnsafeStore, b.locate(""), ignored, harm)
	}
	err := b.create(ctx, name, []byte(name), "")
	if err == nil {
		err = b.create(ctx, name, []byte(name), "")
	}
	if err == nil || hasStatus(err, http.StatusNotImplemented) {
		return refused("If-None-Match on a put", "two drivers could publish at once")
	} else if !errors.Is(err, fs.ErrExist) {
		return err
	}

	var object *s3.HeadObjectOutput
	if err = b.deleteIfMatch(ctx, name, newNonce()); err == nil {
		object, err = b.head(ctx, name)
	}
	if err == nil && object == nil || hasStatus(err, http.StatusNotImplemented) {
		return refused("If-Match on a delete", "a driver that was paused could delete a later job's files")
	} else if err != nil {
		return err
	}
	return b.deleteIfMatch(ctx, name, unquoted(object.ETag))
}
