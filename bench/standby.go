package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/driver"
)

const leaseTTL = 10 * time.Second

// newDriverCommand is the process that the standby replaces.
func newDriverCommand() *cobra.Command {
	return &cobra.Command{Use: "driver JOB SERVER...", Hidden: true, Args: cobra.MinimumNArgs(2), RunE: func(command *cobra.Command, args []string) error {
		c, err := client.New(client.Config{Servers: args[1:]})
		if err != nil {
			return err
		}
		job, err := commitAsDriver(command.Context(), c, args[0], 0)
		if err == nil {
			<-job.Context().Done()
		}
		return err
	}}
}

func commitAsDriver(ctx context.Context, c *client.Client, name string, partition int32) (*driver.Job, error) {
	job, err := driver.Acquire(ctx, c, name, driver.Options{TTL: leaseTTL})
	if err != nil {
		return nil, err
	} else if _, err := c.StartStage(ctx, &gavelv1.StartStageRequest{Job: name, Epoch: job.Epoch(), Stage: "s", Partitions: 2}); err != nil {
		return nil, err
	}
	reply, err := c.Commit(ctx, &gavelv1.CommitRequest{Job: name, Stage: "s", Partition: partition, Attempt: &gavelv1.Attempt{Epoch: job.Epoch()}})
	if err == nil && reply.GetVerdict() != gavelv1.Verdict_VERDICT_GRANTED {
		err = fmt.Errorf("the verdict is %v", reply.GetVerdict())
	}
	return job, err
}

type takeovers struct {
	FirstCommit spread `json:"firstCommit"`
}

func (r run) standBy(ctx context.Context) (result, error) {
	c, err := r.startGavel(ctx, false)
	if err != nil {
		return nil, err
	}
	defer c.close()
	var times []time.Duration
	for i := range r.repeats() {
		took, err := timeTakeover(ctx, c, fmt.Sprint("job", i))
		if err != nil {
			return nil, err
		}
		times = append(times, took)
	}
	return takeovers{spreadOf(times)}, nil
}

func timeTakeover(ctx context.Context, c *cluster, name string) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	self, err := os.Executable()
	first := &process{args: append([]string{self, "driver", name}, c.gavelAddresses()...), log: filepath.Join(c.dir, "driver.log")}
	if err := errors.Join(err, first.start()); err != nil {
		return 0, err
	}
	defer first.kill()
	second, err := client.New(client.Config{Servers: c.gavelAddresses()})
	if err != nil {
		return 0, err
	}
	defer second.Close()
	err = await(ctx, func(ctx context.Context) error {
		if job, err := second.GetJob(ctx, &gavelv1.GetJobRequest{Job: name}); job.GetCommitted() == 0 {
			return errors.Join(errors.New("the first driver has not committed"), err)
		}
		return nil
	})
	if err != nil {
		return 0, err
	}

	var committed time.Time
	var standby errgroup.Group
	standby.Go(func() error {
		job, err := commitAsDriver(ctx, second, name, 1)
		if committed = time.Now(); err != nil {
			return err
		}
		return job.Finish()
	})
	sleep(ctx, time.Second/4+rand.N(leaseTTL/3)) // At any phase of the renewals.
	killed := time.Now()
	first.kill()
	if err := standby.Wait(); err != nil {
		return 0, err
	} else if committed.Before(killed) {
		return 0, errors.New("the standby replaced a driver that lived")
	}
	return committed.Sub(killed), nil
}

func (t takeovers) table() [][]any {
	return [][]any{{"KILLS", "FIRST COMMIT MS", "WORST"}, {t.FirstCommit.Samples, t.FirstCommit.Median, t.FirstCommit.Worst}}
}
