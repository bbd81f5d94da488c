package client

import (
	"cmp"
	"context"
	"io"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/gavel/gavel/internal/backup"
	"github.com/gavel/gavel/internal/durable"
)

// SaveSnapshot writes a backup, with every decision that was answered before the call. An existing file is replaced
// only if it is a backup, and only once the new backup is whole and synced.
func (c *Client) SaveSnapshot(ctx context.Context, path string) error {
	if err := cmp.Or(c.canOperate(), backup.CheckReplaceable(path)); err != nil {
		return err
	}
	// An error of the local disk is passed to retry as a result, since asking the cluster again would not help.
	local, err := retry(ctx, c, func() (local, remote error) { return c.trySaving(ctx, path) })
	if err != nil {
		return err
	}
	return local
}

func (c *Client) trySaving(ctx context.Context, path string) (local, remote error) {
	ctx, done := c.untilClosed(ctx)
	defer done()
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err, nil
	}
	defer func() { _ = file.Cleanup() }()
	to := &countingWriter{to: file}
	if err := c.operator.Snapshot(ctx, to); to.err != nil {
		return to.err, nil
	} else if err != nil {
		return nil, err
	} else if _, err := backup.Verify(file, to.bytes); err != nil {
		return nil, err
	} else if err := file.CloseAtomicallyReplace(); err != nil {
		return err, nil
	}
	return durable.Sync(filepath.Dir(path)), nil
}

type countingWriter struct {
	to    io.Writer
	bytes int64
	err   error
}

func (w *countingWriter) Write(data []byte) (n int, _ error) {
	n, w.err = w.to.Write(data)
	w.bytes += int64(n)
	return n, w.err
}
