package driver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/internal/paths"
)

// Output is where a stage's files are published.
type Output struct {
	// Dir is for this one stage, and is made if need be. Every driver of the job must see the same directory.
	Dir string
	// Overwrite allows a Dir that holds other files. Publishing then replaces those with the same names, removes what
	// an earlier Gavel job published there unless it was changed since, and leaves the rest.
	// Nothing is touched until every task has committed.
	Overwrite bool
	// Input, if set, describes a partition's input for SuccessFile.
	Input func(partition int) string
}

// Check tells, without holding the job or changing anything, whether [Job.Write] would fail at its start: with
// [ErrChanged], [ErrStageStopped], [ErrOccupied] or [ErrOutputMissing]. It is also how to be sure that a job which has
// already succeeded still has its output. If the stage is published, it returns the files.
func (o Output) Check(ctx context.Context, c *client.Client, job string, stage Stage) (files []File, published bool, err error) {
	if o, err = o.resolved(); err != nil {
		return nil, false, err
	}
	request := &gavelv1.GetStageRequest{Job: job, Stage: stage.Name, PageSize: 1}
	var occupied error
	for {
		found, err := c.GetStage(ctx, request)
		switch client.Reason(err) {
		case gavelv1.ErrorReason_ERROR_REASON_JOB_NOT_FOUND, gavelv1.ErrorReason_ERROR_REASON_STAGE_NOT_FOUND:
		default:
			if err == nil {
				err = stage.checkSame(found)
			}
			if err != nil {
				return nil, false, err
			}
		}
		self := owner{Format: fileFormat, Cluster: c.ClusterID(), Job: job, RunID: found.GetRunId(), Stage: stage.Name}
		switch {
		case found.GetState() == gavelv1.StageState_STAGE_STATE_PUBLISHED:
			files, err := o.publishedFiles(found.GetResult())
			return files, err == nil, err
		case found.GetState() == gavelv1.StageState_STAGE_STATE_SEALED:
			return nil, false, o.checkOwned(self)
		case occupied != nil:
			return nil, false, occupied
		}
		// What is in the way may be this very job's, if its driver has just begun to publish. So look once more.
		if occupied = o.checkFree(self); occupied == nil {
			return nil, false, nil
		}
	}
}

// CheckEmpty fails with [ErrOccupied] if Dir holds anything but Gavel's own, unless Overwrite is set.
func (o Output) CheckEmpty() error {
	entries, err := os.ReadDir(o.Dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("the output directory: %w", err)
	}
	entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool { return e.Name() == PrivateDir || e.Name() == "lost+found" })
	if len(entries) == 0 || o.Overwrite {
		return nil
	}
	return fmt.Errorf("%w: %q holds other files, such as %q", ErrOccupied, o.Dir, entries[0].Name())
}

func (o Output) checkFree(self owner) error {
	claims, err := o.claims()
	if err != nil {
		return err
	}
	return cmp.Or(o.checkClaimable(claims, self), o.CheckEmpty())
}

// resolved has the directory's real path, so that every step means the same place by it.
func (o Output) resolved() (_ Output, err error) {
	if o.Dir == "" {
		return o, errors.New("no output directory was given")
	}
	o.Dir, err = paths.Real(o.Dir)
	return o, err
}

// result is what Gavel keeps of a published stage.
type result struct {
	SuccessSHA256 string `json:"successSha256"`
}

// publishedFiles checks a published directory against its stage's result: SuccessFile by content, the rest by size.
func (o Output) publishedFiles(packedResult []byte) ([]File, error) {
	var recorded result
	if err := unpack(packedResult, o.Dir, &recorded); err != nil {
		return nil, fmt.Errorf("the stage's result: %w", err)
	}
	missing := func(name string) error {
		return fmt.Errorf("%w: it is recorded as published, but %q is gone or altered", ErrOutputMissing, filepath.Join(o.Dir, name))
	}
	data, err := os.ReadFile(filepath.Join(o.Dir, SuccessFile))
	if absent(err) || err == nil && hashBytes(data) != recorded.SuccessSHA256 {
		return nil, missing(SuccessFile)
	} else if err != nil {
		return nil, err
	}
	var published listing
	if err := json.Unmarshal(data, &published); err != nil {
		return nil, err
	}
	for _, file := range published.Files {
		if there, err := file.isAt(filepath.Join(o.Dir, file.Name), false); err != nil {
			return nil, err
		} else if !there {
			return nil, missing(file.Name)
		}
	}
	return published.Files, nil
}
