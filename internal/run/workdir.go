package run

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/publish"
)

func (r *runner) privateDir() string { return filepath.Join(r.localDir, driver.PrivateDir) }

// dirMode leaves it to the umask who may read an output. The local directory for an output on S3 is private to the user.
func (r *runner) dirMode() fs.FileMode {
	if publish.InBucket(r.Out) {
		return 0o700
	}
	return 0o777
}

func (r *runner) useBucket(ctx context.Context) (err error) {
	if r.localDir, err = BucketDir(r.WorkDir, r.Out); err != nil {
		return err
	}
	r.output.WorkDir = r.privateDir()
	r.output.S3, err = publish.NewS3Client(ctx)
	return err
}

// findWorkDir prefers the output's parent as the place for tasks to write. There no reader's pattern finds the files of a
// running task, and a task that reaches the output through a mount most likely reaches the parent too. If the parent is
// unsuitable, findWorkDir gives "", and tasks write in staging.
func (r *runner) findWorkDir() string {
	if parent := filepath.Dir(r.Out); parent != r.Out && canStandIn(parent, r.privateDir()) {
		return parent
	}
	return ""
}

// canStandIn tells whether a file that is made in dir can be renamed into target, and then has the same group and
// permissions as a file made in target.
func canStandIn(dir, target string) bool {
	name := ".gavel-probe-" + rand.Text()
	outside, inside := filepath.Join(dir, name), filepath.Join(target, name)
	defer func() { _, _ = os.Remove(outside), os.Remove(inside) }()
	got, failed := accessOfNewFile(outside)
	want, err := accessOfNewFile(inside)
	return errors.Join(failed, err) == nil && got == want && os.Rename(outside, inside) == nil
}

// access is what a file inherits from a directory that is setgid, or has a default ACL.
type access struct {
	group, mode uint64
	acl         [1024]byte
}

func accessOfNewFile(path string) (found access, _ error) {
	var stat unix.Stat_t
	if err := errors.Join(os.WriteFile(path, nil, 0o666), unix.Stat(path, &stat)); err != nil {
		return found, err
	}
	found.group, found.mode = uint64(stat.Gid), uint64(stat.Mode)
	_, _ = unix.Getxattr(path, "system.posix_acl_access", found.acl[:]) // Most files have none.
	return found, nil
}
