package leftovers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	"golang.org/x/sync/errgroup"
)

const (
	requestsAtOnce = 32
	// keysInDelete is S3's limit.
	keysInDelete = 1000
)

// bucket is a prefix on S3. It removes only the objects and uploads that it has listed.
type bucket struct {
	client *s3.Client
	name   string
	// prefix is empty, or ends in a slash.
	prefix string
}

type upload struct {
	name, id string
	begun    time.Time
}

func newBucket(client *s3.Client, location string) bucket {
	name, prefix, _ := strings.Cut(strings.TrimPrefix(location, "s3://")+"/", "/")
	return bucket{client, name, prefix}
}

func (b bucket) locate(name string) string { return "s3://" + path.Join(b.name, b.prefix, name) }

func hasCode(err error, code string) bool {
	refusal, ok := errors.AsType[smithy.APIError](err)
	return ok && refusal.ErrorCode() == code
}

func (b bucket) walk(ctx context.Context, visit func(name string, measure func() Extent)) error {
	request := &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: &b.prefix, EncodingType: types.EncodingTypeUrl}
	for pages := s3.NewListObjectsV2Paginator(b.client, request); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		for _, object := range page.Contents {
			key := aws.ToString(object.Key)
			if page.EncodingType == types.EncodingTypeUrl {
				if key, err = url.QueryUnescape(key); err != nil {
					return err
				}
			}
			visit(strings.TrimPrefix(key, b.prefix), func() Extent {
				return Extent{Files: 1, Bytes: aws.ToInt64(object.Size), Modified: aws.ToTime(object.LastModified)}
			})
		}
	}
	return nil
}

func (b bucket) read(ctx context.Context, name string) ([]byte, error) {
	object, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: new(b.prefix + name)},
		func(o *s3.Options) { o.DisableLogOutputChecksumValidationSkipped = true })
	if hasCode(err, "NoSuchKey") {
		return nil, fs.ErrNotExist
	} else if err != nil {
		return nil, err
	}
	defer object.Body.Close()
	return io.ReadAll(object.Body)
}

func (b bucket) listUploads(ctx context.Context) (found []upload, _ error) {
	for pages := s3.NewListMultipartUploadsPaginator(b.client, &s3.ListMultipartUploadsInput{Bucket: &b.name, Prefix: &b.prefix}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, one := range page.Uploads {
			if name, ok := strings.CutPrefix(aws.ToString(one.Key), b.prefix); ok {
				found = append(found, upload{name, aws.ToString(one.UploadId), aws.ToTime(one.Initiated)})
			}
		}
	}
	return found, nil
}

func (b bucket) measure(ctx context.Context, u upload) (Extent, error) {
	extent := Extent{Files: 1, Modified: u.begun}
	for pages := s3.NewListPartsPaginator(b.client, &s3.ListPartsInput{Bucket: &b.name, Key: new(b.prefix + u.name), UploadId: &u.id}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if hasCode(err, "NoSuchUpload") {
			break
		} else if err != nil {
			return extent, err
		}
		for _, sent := range page.Parts {
			extent.add(Extent{Bytes: aws.ToInt64(sent.Size), Modified: aws.ToTime(sent.LastModified)})
		}
	}
	return extent, nil
}

func (b bucket) remove(ctx context.Context, p *part) error {
	err := inParallel(p.uploads, func(_ int, u upload) error {
		_, err := b.client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: &b.name, Key: new(b.prefix + u.name), UploadId: &u.id})
		if hasCode(err, "NoSuchUpload") {
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	owner := path.Join(p.root, ownerFile)
	others := slices.DeleteFunc(slices.Clone(p.names), func(name string) bool { return name == owner })
	if err := b.delete(ctx, others); err != nil || len(others) == len(p.names) {
		return err
	}
	return b.delete(ctx, []string{owner})
}

func (b bucket) delete(ctx context.Context, names []string) error {
	return inParallel(slices.Collect(slices.Chunk(names, keysInDelete)), func(_ int, some []string) error {
		request := &s3.DeleteObjectsInput{Bucket: &b.name, Delete: &types.Delete{Quiet: new(true)}}
		for _, name := range some {
			request.Delete.Objects = append(request.Delete.Objects, types.ObjectIdentifier{Key: new(b.prefix + name)})
		}
		reply, err := b.client.DeleteObjects(ctx, request)
		if err == nil && len(reply.Errors) > 0 {
			err = fmt.Errorf("cannot delete %q: %s", aws.ToString(reply.Errors[0].Key), aws.ToString(reply.Errors[0].Code))
		}
		return err
	})
}

// inParallel starts no more requests after one has failed.
func inParallel[Item any](items []Item, do func(i int, item Item) error) error {
	requests, failed := errgroup.WithContext(context.Background())
	requests.SetLimit(requestsAtOnce)
	for i, item := range items {
		if failed.Err() == nil {
			requests.Go(func() error { return do(i, item) })
		}
	}
	return requests.Wait()
}
