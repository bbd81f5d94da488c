package s3test

import (
	"crypto/md5"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"strings"
	"time"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

var etagElement = regexp.MustCompile(`<ETag>[^<]*</ETag>`)

// dropConditions reports whether it changed the request, which breaks the signature.
func dropConditions(c *call, settings Settings) bool {
	drop := func(name string) bool {
		defer c.http.Header.Del(name)
		return c.http.Header.Get(name) != ""
	}
	switch {
	case settings.IgnoreIfNoneMatch && (c.Operation == opPut || c.Operation == opComplete):
		return drop("If-None-Match")
	case settings.IgnoreDeleteIfMatch && c.Operation == opDelete:
		return drop("If-Match")
	case settings.IgnoreDeleteIfMatch && c.Operation == opDeleteBatch && etagElement.Match(c.payload):
		c.payload = etagElement.ReplaceAll(c.payload, nil)
		return true
	}
	return false
}

// sign signs a changed request again. It sends the bare payload with new checksums, because each chunk of an aws-chunked
// body is tied to the old signature.
func sign(c *call, options s3.Options) error {
	ctx, header := c.http.Context(), c.http.Header
	keys, err := options.Credentials.Retrieve(ctx)
	if err != nil {
		return err
	}
	maps.DeleteFunc(header, func(name string, values []string) bool {
		switch http.CanonicalHeaderKey(name) {
		case "Authorization", "Content-Length", "X-Amz-Decoded-Content-Length", "X-Amz-Trailer", "X-Amz-Sdk-Checksum-Algorithm", "X-Amz-Security-Token":
			return true
		case "Content-Encoding":
			return values[0] == "aws-chunked"
		}
		return strings.HasPrefix(name, "X-Amz-Checksum-")
	})
	c.setBody(c.payload)
	digest, hash := md5.Sum(c.payload), fmt.Sprintf("%x", sha256.Sum256(c.payload))
	header.Set("Content-Md5", base64.StdEncoding.EncodeToString(digest[:]))
	header.Set("X-Amz-Content-Sha256", hash)
	return v4.NewSigner().SignHTTP(ctx, keys, c.http, hash, "s3", options.Region, time.Now(),
		func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
}
