package leftovers

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/gavel/gavel/internal/paths"
	"github.com/gavel/gavel/internal/publish"
)

// store is a directory or a prefix in a bucket. Names are relative to it.
type store interface {
	// locate gives the whole path or URL.
	locate(name string) string
	// walk visits each file, and each directory with a slash after its name. It follows no link, and goes on after an error
	// if it can. The measure function may be called only during the visit.
	walk(ctx context.Context, visit func(name string, measure func() Extent)) error
	read(ctx context.Context, name string) ([]byte, error)
	// remove deletes a part's owner record last, so that whatever a killed cleaner leaves can be judged again.
	remove(ctx context.Context, p *part) error
}

var scheme = regexp.MustCompile(`^([a-zA-Z][a-zA-Z0-9+.-]*):/`)

// Resolve gives a location's real path, or s3://BUCKET/PREFIX. It also accepts the s3a: and file: URLs of Spark's settings.
func Resolve(location string) (string, error) {
	parts := scheme.FindStringSubmatch(location)
	if location == "" {
		return "", errors.New("a location is empty")
	} else if parts == nil {
		return paths.Real(location)
	}
	rest := location[len(parts[1])+1:]
	switch name := strings.ToLower(parts[1]); {
	case (name == "s3" || name == "s3a") && strings.HasPrefix(rest, "//"):
		return publish.Resolve("s3:" + rest)
	case name == "file" && (!strings.HasPrefix(rest, "//") || strings.HasPrefix(rest, "///")):
		return paths.Real(rest)
	}
	return "", fmt.Errorf("cannot clean %q: give a path, or s3://BUCKET/PREFIX. For HDFS, mount it, as by its NFS gateway, and give the path there", location)
}
