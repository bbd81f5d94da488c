// Package publish puts a stage's files into an output, as docs/publishing.md specifies.
//
// Each output has a log. A driver changes the output only as an entry says, repeating a finished step of an entry changes
// nothing, and no driver appends until the last entry is carried out. So a driver that wakes from a pause of any length can
// only repeat finished steps. It cannot begin new ones, because the number of its next entry is taken.
//
// A writer is one stage of one run of a job, with all its drivers. Start reading at publish.go. What differs between a file
// system and S3 is behind [store].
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
	// ErrEmptySuccessOnS3 is the error for Config.EmptySuccess with an output on S3.
	ErrEmptySuccessOnS3 = errors.New("on S3, _SUCCESS cannot be empty: its unique content keeps a paused driver from deleting a later job's _SUCCESS")
)

// UnfitError means that an attempt's files can never be published, so another attempt would fail the same way.
type UnfitError struct{ Err error }

func (e UnfitError) Error() string { return e.Err.Error() }

func (e UnfitError) Unwrap() error { return e.Err }
