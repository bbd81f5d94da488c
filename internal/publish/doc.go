// Package publish puts a stage's files into an output, as docs/publishing.md specifies.
//
// Each output has a log. A driver changes the output only as an entry says, each step of an entry is harmless once it
// is done, and nobody appends until the last entry is carried out. So a driver that wakes from a pause of any length
// can repeat only what has been done: the number of its next entry is taken.
//
// Start at publish.go. What differs between a file system and S3 is behind [store].
package publish

import "errors"

const (
	// SuccessFile is placed last, and lists the output's files.
	SuccessFile = "_SUCCESS"
	// PrivateDir holds the output's log and its writers' staging.
	PrivateDir = "_gavel"
)

var (
	// ErrOccupied means that the output holds something that is not this writer's.
	ErrOccupied = errors.New("the output directory is in use")
	// ErrMissing means that a file is gone or altered.
	ErrMissing = errors.New("the job's output is missing")
	// ErrEmptySuccessOnS3 refuses Config.EmptySuccess there.
	ErrEmptySuccessOnS3 = errors.New("on S3, _SUCCESS cannot be empty: its content is what keeps a paused driver from deleting a later job's")
)

// UnfitError is a file that can never be published, so another attempt would only repeat it.
type UnfitError struct{ Err error }

func (e UnfitError) Error() string { return e.Err.Error() }

func (e UnfitError) Unwrap() error { return e.Err }
