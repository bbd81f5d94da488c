package run

import (
	"errors"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/publish"
	"github.com/gavel/gavel/internal/wire"
)

// Spec is one invocation.
type Spec struct {
	Out     string
	Inputs  []string
	Command []string
	// DependsOn are files and directories whose content the results depend on. In any of them, {} stands for the input's path.
	DependsOn []string
	// Name is the template for the names of the tasks' standard outputs.
	Name string
	// WorkDir is where tasks write. It may be empty.
	WorkDir string

	// Without Servers, a node is embedded in Out, or for S3 in WorkDir.
	Servers     []string
	Credentials string
	Job         string
	TTL         time.Duration
	// ConnectTimeout bounds the wait for the servers' first answer. Later outages are waited out.
	ConnectTimeout time.Duration

	Parallel, Attempts int
	// Timeout bounds each attempt's command, unless it is 0.
	Timeout time.Duration

	Speculate, KeepGoing, Takeover, Overwrite, Incremental, EmptySuccess bool
}

// UsageError is a mistake in the Spec itself, which no change to a file or a server would put right.
type UsageError struct{ error }

func (s Spec) check() error {
	if err := publish.CheckLocation(s.Out); err != nil {
		return err
	} else if s.EmptySuccess && publish.InBucket(s.Out) {
		return publish.ErrEmptySuccessOnS3
	}
	for _, address := range s.Servers {
		if _, _, err := wire.SplitAddress(address); err != nil {
			return err
		}
	}
	if err := fsm.Validate(&gavelv1.Call{Request: &gavelv1.Call_GetJob{GetJob: &gavelv1.GetJobRequest{Job: s.Job}}}); s.Job != "" && err != nil {
		return errors.New(err.GetMessage())
	}
	return checkTemplate(s.Name)
}
