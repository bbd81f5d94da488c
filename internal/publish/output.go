package publish

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/paths"
)

const bucketScheme = "s3://"

var (
	// urlStart asks for only one slash, since a function that cleans paths may have turned s3://b into s3:/b.
	urlStart   = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9+.-]*:/`)
	bucketName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._-]*$`)
)

// Resolve gives an output's canonical name, which every step uses: a directory's real path, or s3://BUCKET/PREFIX.
func Resolve(dir string) (string, error) {
	switch {
	case dir == "":
		return "", errors.New("no output directory was given")
	case !urlStart.MatchString(dir):
		return paths.Real(dir)
	case !InBucket(dir):
		return "", fmt.Errorf("cannot publish to %q: give a path, or s3://BUCKET/PREFIX. For a local directory of that name, put ./ before it", dir)
	}
	location := strings.TrimRight(dir[len(bucketScheme):], "/")
	bucket, prefix, _ := strings.Cut(location, "/")
	if !bucketName.MatchString(bucket) {
		return "", fmt.Errorf("%q names no bucket: give s3://BUCKET/PREFIX", dir)
	} else if prefix != "" && CheckName("prefix/"+prefix) != nil {
		return "", fmt.Errorf(`%q is not a plain prefix: it must be UTF-8 text, with no "//", "." or ".." and no part over %d bytes`, dir, maxSegmentBytes)
	}
	return bucketScheme + location, nil
}

// CheckLocation reports the errors that [Resolve] can find without looking at the disk.
func CheckLocation(dir string) (err error) {
	if urlStart.MatchString(dir) {
		_, err = Resolve(dir)
	}
	return err
}

// InBucket tells whether an output is on S3.
func InBucket(dir string) bool {
	return len(dir) >= len(bucketScheme) && strings.EqualFold(dir[:len(bucketScheme)], bucketScheme)
}

// Config has the fields of driver.Output, which explains them.
type Config struct {
	Dir          string
	Overwrite    bool
	Update       bool
	EmptySuccess bool
	S3           *s3.Client
	WorkDir      string
	Logger       hclog.Logger
}

// Output is a directory, or a prefix in a bucket. Its own methods change nothing there.
type Output struct {
	steps
	dir                             string
	overwrite, update, emptySuccess bool
	store                           store
	log                             log
}

// Location is the output's name, as [Resolve] gives it.
func (o *Output) Location() string {
	return o.dir
}

// Open describes an output. It sends no request to S3, and changes nothing.
func Open(ctx context.Context, config Config) (_ *Output, err error) {
	o := &Output{steps: steps{cmp.Or(config.Logger, hclog.NewNullLogger())}, overwrite: config.Overwrite, update: config.Update, emptySuccess: config.EmptySuccess}
	if o.dir, err = Resolve(config.Dir); err != nil {
		return nil, err
	}
	if !o.inBucket() {
		o.store = &renames{directory: directory(o.dir), steps: o.steps, scratch: newScratch(config.WorkDir)}
	} else if o.emptySuccess {
		return nil, ErrEmptySuccessOnS3
	} else {
		if config.S3 == nil {
			if config.S3, err = NewS3Client(ctx); err != nil {
				return nil, err
			}
		}
		o.store = newUploads(newBucket(config.S3, o.dir), config.WorkDir, o.steps)
	}
	o.log = log{o.store, logDir}
	return o, nil
}

func (o *Output) inBucket() bool { return InBucket(o.dir) }

// CheckEmpty fails with ErrOccupied if the output holds anything but Gavel's private directory, unless the output may be
// overwritten or updated.
func (o *Output) CheckEmpty(ctx context.Context) error {
	name, err := o.store.anyFile(ctx)
	if err != nil {
		return fmt.Errorf("the output directory: %w", err)
	} else if name == "" || o.overwrite {
		return nil
	} else if o.update {
		if owner, err := o.currentOwner(ctx); err != nil || owner != nil {
			return err
		}
	}
	return fmt.Errorf("%w: %q holds other files, such as %q", ErrOccupied, o.dir, name)
}

// CheckFree fails with ErrOccupied unless a writer could claim the output and fill it.
func (o *Output) CheckFree(ctx context.Context, self *gavelv1.Writer) error {
	owner, err := o.currentOwner(ctx)
	if err == nil {
		err = o.checkClaimable(owner, self)
	}
	if err != nil {
		return err
	}
	return o.CheckEmpty(ctx)
}

// CheckOwned fails unless the output is still this writer's.
func (o *Output) CheckOwned(ctx context.Context, self *gavelv1.Writer) error {
	owner, err := o.currentOwner(ctx)
	if err != nil {
		return err
	}
	return o.checkOwner(owner, self)
}

func (o *Output) currentOwner(ctx context.Context) (*gavelv1.Writer, error) {
	// Read the first release's claims before the log, since they are removed only after the log has a claim.
	first, err := o.firstOwners(ctx)
	if err != nil {
		return nil, err
	} else if len(first) > 0 {
		return first[0], nil
	}
	last, err := o.log.last(ctx)
	return last.GetWriter(), err
}

// checkClaimable fails if the output belongs to another job and may not be overwritten. A job may take over the output of
// its own deleted run.
func (o *Output) checkClaimable(owner, self *gavelv1.Writer) error {
	sameNames := owner.GetJob() == self.GetJob() && owner.GetStage() == self.GetStage()
	if owner == nil || o.overwrite || sameNames && (o.update || sameJob(owner, self)) {
		return nil
	}
	return o.checkOwner(owner, self)
}

func sameJob(a, b *gavelv1.Writer) bool {
	return a.GetCluster() == b.GetCluster() && a.GetJob() == b.GetJob()
}

func (o *Output) checkOwner(owner, self *gavelv1.Writer) error {
	switch {
	case owner == nil:
		return fmt.Errorf("%w: %q is gone", ErrMissing, o.store.locate(logDir))
	case proto.Equal(owner, self):
		return nil
	case owner.GetCluster() != self.GetCluster():
		return fmt.Errorf("%w: %q belongs to job %q of another Gavel cluster", ErrOccupied, o.dir, owner.GetJob())
	}
	return fmt.Errorf("%w: %q belongs to stage %q of job %q, run %d", ErrOccupied, o.dir, owner.GetStage(), owner.GetJob(), owner.GetRunId())
}

// plainLogName matches the output names that the Spark jar uses as they are in the name of the log. The jar hashes any
// other name.
var plainLogName = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,200}$`)

// checkSparkIsIdle fails if a Spark job is in the middle of a publish here. Its log is beside the output.
func (o *Output) checkSparkIsIdle(ctx context.Context) error {
	if o.store.locate("") == "/" || o.inBucket() && !strings.Contains(o.dir[len(bucketScheme):], "/") {
		return nil // A root has nothing beside it.
	}
	name := path.Base(o.dir)
	if !plainLogName.MatchString(name) {
		name = hashBytes([]byte(name))
	}
	beside := log{o.store, "../.gavel-log-" + name}
	switch last, err := beside.last(ctx); {
	case errors.Is(err, fs.ErrPermission) || hasStatus(err, http.StatusForbidden):
		return nil // A driver is not required to have permission to read outside its output.
	case err != nil:
		return err
	case last.is(kindPublish):
		return fmt.Errorf("the Spark job %q has begun to publish in %q. Let it finish, or if it never will, delete %q",
			last.GetWriter().GetJob(), o.dir, o.store.locate(beside.dir))
	}
	return nil
}
