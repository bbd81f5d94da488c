package driver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/internal/durable"
)

// Output is where a stage's files are published.
type Output struct {
	// Dir is for this one stage, and is made if need be. Every driver of the job must see the same directory.
	Dir string
	// Overwrite allows a Dir that holds other files. Publishing then replaces those with the same names, removes what
	// an earlier Gavel job published there, and leaves the rest. Nothing is touched until every task has committed.
	Overwrite bool
	// Input, if set, describes a partition's input for SuccessFile.
	Input func(partition int) string
}

// Check tells, without holding the job or changing anything, whether [Job.Write] would fail at its start: with
// [ErrChanged], [ErrStageStopped], [ErrOccupied] or [ErrOutputMissing]. It is also how to be sure that a job which has
// already succeeded still has its output. If the stage is published, it returns the files.
func (o Output) Check(ctx context.Context, c *client.Client, job string, stage Stage) (files []File, published bool, err error) {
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
		switch {
		case found.GetState() == gavelv1.StageState_STAGE_STATE_PUBLISHED:
			files, err := o.publishedFiles(found.GetResult())
			return files, err == nil, err
		case found.GetState() == gavelv1.StageState_STAGE_STATE_SEALED:
			return nil, false, nil
		case occupied != nil:
			return nil, false, occupied
		}
		// What is in the way may be this very job's, if its driver has just begun to publish. So look once more.
		if occupied = o.checkFree(owner{Cluster: c.ClusterID(), Job: job, Stage: stage.Name}); occupied == nil {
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
	current, err := o.readOwner()
	if err != nil {
		return err
	}
	if err := o.checkOwner(current, self); err != nil {
		return err
	}
	return o.CheckEmpty()
}

// owner is the stage that an output directory is for. It keeps two jobs from publishing into one.
type owner struct {
	Format  int    `json:"format"`
	Cluster string `json:"cluster"`
	Job     string `json:"job"`
	RunID   uint64 `json:"runId"`
	Stage   string `json:"stage"`
}

func (o Output) ownerPath() string {
	return filepath.Join(o.Dir, PrivateDir, "owner.json")
}

// readOwner returns nil if there is none.
func (o Output) readOwner() (*owner, error) {
	data, err := os.ReadFile(o.ownerPath())
	if absent(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	current := &owner{}
	if err := json.Unmarshal(data, current); err != nil || current.Format != fileFormat {
		return nil, fmt.Errorf("%q is damaged, or is from a newer version of Gavel", o.ownerPath())
	}
	return current, nil
}

func (o Output) checkOwner(current *owner, self owner) error {
	switch {
	case current == nil || o.Overwrite:
		return nil
	case current.Cluster != self.Cluster:
		return fmt.Errorf("%w: %q belongs to job %q of another Gavel cluster", ErrOccupied, o.Dir, current.Job)
	case current.Job != self.Job || current.Stage != self.Stage:
		return fmt.Errorf("%w: %q belongs to stage %q of job %q", ErrOccupied, o.Dir, current.Stage, current.Job)
	}
	return nil
}

// claim makes the directory this run's. It sweeps the former owner's staging, after which that run can publish no more.
func (o Output) claim(ctx context.Context, self owner) error {
	current, err := o.readOwner()
	if err != nil || current != nil && *current == self {
		return err
	}
	if err := o.checkOwner(current, self); err != nil {
		return err
	}
	if current != nil {
		if current.Cluster == self.Cluster && current.RunID > self.RunID {
			return fmt.Errorf("%w: %q has gone to a later run, of job %q", ErrOccupied, o.Dir, current.Job)
		}
		if err := stagingOf(o.Dir, *current).sweep(ctx); err != nil {
			return err
		}
	}
	data, err := json.Marshal(self)
	if err != nil {
		return err
	}
	if err := durable.MkdirAll(filepath.Dir(o.ownerPath()), 0o777); err != nil {
		return err
	}
	return durable.WriteFile(o.ownerPath(), data)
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
