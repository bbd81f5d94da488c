package s3test

import (
	"context"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"
)

// Bucket sets up and inspects a bucket, either a Server's or a real one. Its client must not go through a Proxy, so that
// the Proxy neither counts these requests nor applies the precedence rule to them.
type Bucket struct {
	Name   string
	Client *s3.Client
}

// Upload is a pending multipart upload.
type Upload struct {
	Key string `json:"key"`
	ID  string `json:"uploadId"`
}

// Put writes each content at the prefix followed by its name.
func (b *Bucket) Put(ctx context.Context, prefix string, objects map[string]string) error {
	return inParallel(slices.Collect(maps.Keys(objects)), func(name string) error {
		_, err := b.Client.PutObject(ctx, &s3.PutObjectInput{Bucket: &b.Name, Key: aws.String(prefix + name), Body: strings.NewReader(objects[name])})
		return err
	})
}

// Read returns the content of each object under a prefix, by its key without the prefix.
func (b *Bucket) Read(ctx context.Context, prefix string) (map[string]string, error) {
	keys, err := b.keys(ctx, prefix)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	objects := map[string]string{}
	err = inParallel(keys, func(key string) error {
		object, err := b.Client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.Name, Key: &key})
		if err != nil {
			return err
		}
		defer object.Body.Close()
		content, err := io.ReadAll(object.Body)
		mu.Lock()
		defer mu.Unlock()
		objects[strings.TrimPrefix(key, prefix)] = string(content)
		return err
	})
	return objects, err
}

// Delete removes the objects under a prefix.
func (b *Bucket) Delete(ctx context.Context, prefix string) error {
	keys, err := b.keys(ctx, prefix)
	if err != nil {
		return err
	}
	return inParallel(keys, func(key string) error {
		_, err := b.Client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.Name, Key: &key})
		return err
	})
}

func (b *Bucket) keys(ctx context.Context, prefix string) ([]string, error) {
	var keys []string
	for pages := s3.NewListObjectsV2Paginator(b.Client, &s3.ListObjectsV2Input{Bucket: &b.Name, Prefix: &prefix}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, object := range page.Contents {
			keys = append(keys, *object.Key)
		}
	}
	return keys, nil
}

// Uploads lists the pending uploads under a prefix.
func (b *Bucket) Uploads(ctx context.Context, prefix string) ([]Upload, error) {
	uploads := []Upload{}
	for pages := s3.NewListMultipartUploadsPaginator(b.Client, &s3.ListMultipartUploadsInput{Bucket: &b.Name, Prefix: &prefix}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, upload := range page.Uploads {
			uploads = append(uploads, Upload{Key: *upload.Key, ID: *upload.UploadId})
		}
	}
	return uploads, nil
}

// AbortUploads aborts the pending uploads under a prefix, as a lifecycle rule would.
func (b *Bucket) AbortUploads(ctx context.Context, prefix string) error {
	uploads, err := b.Uploads(ctx, prefix)
	if err != nil {
		return err
	}
	return inParallel(uploads, func(upload Upload) error { return b.abort(ctx, upload.Key, upload.ID) })
}

func (b *Bucket) abort(ctx context.Context, key, id string) error {
	_, err := b.Client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: &b.Name, Key: &key, UploadId: &id})
	if notFound(err) {
		return nil
	}
	return err
}

func inParallel[T any](items []T, do func(T) error) error {
	var group errgroup.Group
	group.SetLimit(16)
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}
