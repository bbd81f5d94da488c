package publish

import (
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/dustin/go-humanize"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// The last three are S3's limits.
const (
	minPartBytes = 16 << 20
	maxPartBytes = 5 << 30
	maxParts     = 10_000
	maxKeyBytes  = 1024
)

func (b bucket) checkFits(file *gavelv1.StagedFile) error {
	if size := len(*b.key(file.GetName())); size > maxKeyBytes {
		return UnfitError{fmt.Errorf("the key for %.60q... has %d bytes, and S3 takes %d", file.GetName(), size, maxKeyBytes)}
	} else if file.GetSize() > maxParts*maxPartBytes {
		return UnfitError{fmt.Errorf("%q is over S3's limit of %s", file.GetName(), humanize.IBytes(maxParts*maxPartBytes))}
	}
	return nil
}

func (b bucket) beginUpload(ctx context.Context, file *gavelv1.StagedFile) error {
	nonce := newNonce()
	begun, err := b.client.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{
		Bucket: b.name, Key: b.key(file.GetName()), Metadata: map[string]string{nonceMetadata: nonce, sha256Metadata: file.GetSha256()},
	})
	if err != nil {
		return b.about(file.GetName(), err)
	}
	file.Upload = &gavelv1.Upload{Id: *begun.UploadId, Nonce: nonce}
	return nil
}

// partsOf cuts content into parts, which are read as they are sent. An empty file is one empty part.
func partsOf(content io.ReaderAt, size int64) (parts []*io.SectionReader) {
	partBytes := max(minPartBytes, (size+maxParts-1)/maxParts)
	for start := int64(0); start == 0 || start < size; start += partBytes {
		parts = append(parts, io.NewSectionReader(content, start, min(partBytes, size-start)))
	}
	return parts
}

func contentMD5(content io.ReadSeeker) (*string, error) {
	hash := md5.New()
	_, err := io.Copy(hash, content)
	if err == nil {
		_, err = content.Seek(0, io.SeekStart)
	}
	return new(base64.StdEncoding.EncodeToString(hash.Sum(nil))), err
}

func (b bucket) uploadPart(ctx context.Context, file *gavelv1.StagedFile, index int, content *io.SectionReader) (*gavelv1.UploadPart, error) {
	sum, err := contentMD5(content)
	if err != nil {
		return nil, err
	}
	sent, err := b.client.UploadPart(ctx, &s3.UploadPartInput{
		Bucket: b.name, Key: b.key(file.GetName()), UploadId: &file.Upload.Id, PartNumber: new(int32(index + 1)),
		Body: content, ContentLength: new(content.Size()), ContentMD5: sum,
	})
	if err != nil {
		return nil, b.about(file.GetName(), err)
	}
	return &gavelv1.UploadPart{Etag: unquoted(sent.ETag)}, nil
}

// isPending tells whether a file's upload is still there, with the parts that were committed.
func (b bucket) isPending(ctx context.Context, file *gavelv1.StagedFile) (bool, error) {
	if len(file.GetUpload().GetParts()) == 0 {
		return false, nil
	}
	var found []types.Part
	for pages := s3.NewListPartsPaginator(b.client, &s3.ListPartsInput{Bucket: b.name, Key: b.key(file.GetName()), UploadId: &file.Upload.Id}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if hasCode(err, "NoSuchUpload") {
			return false, nil
		} else if err != nil {
			return false, b.about(file.GetName(), err)
		}
		found = append(found, page.Parts...)
	}
	// SeaweedFS lists a part once for each time that it was sent, as it is again after a lost reply.
	found = slices.CompactFunc(found, func(a, b types.Part) bool {
		return aws.ToInt32(a.PartNumber) == aws.ToInt32(b.PartNumber) && unquoted(a.ETag) == unquoted(b.ETag)
	})
	return slices.EqualFunc(found, file.GetUpload().GetParts(), func(listed types.Part, committed *gavelv1.UploadPart) bool {
		return unquoted(listed.ETag) == committed.GetEtag()
	}), nil
}

// complete sends no condition. Its success does not prove that the file is in place: S3 can answer 200 for an object that
// never appears.
func (b bucket) complete(ctx context.Context, file *gavelv1.StagedFile) error {
	upload := &types.CompletedMultipartUpload{}
	for i, part := range file.GetUpload().GetParts() {
		if part.GetChecksum() != "" {
			return errors.New("this driver cannot complete an upload whose parts have checksums")
		}
		upload.Parts = append(upload.Parts, types.CompletedPart{PartNumber: new(int32(i + 1)), ETag: quoted(part.GetEtag())})
	}
	_, err := b.client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{
		Bucket: b.name, Key: b.key(file.GetName()), UploadId: new(file.GetUpload().GetId()), MultipartUpload: upload,
	})
	if hasCode(err, "NoSuchUpload") {
		return nil
	}
	return b.about(file.GetName(), err)
}

func (b bucket) abort(ctx context.Context, file *gavelv1.StagedFile) error {
	_, err := b.client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: b.name, Key: b.key(file.GetName()), UploadId: new(file.GetUpload().GetId())})
	if hasCode(err, "NoSuchUpload") {
		return nil
	}
	return b.about(file.GetName(), err)
}
