package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/driver"
)

// Job is a [System] in a Gavel cluster. It has a new name, and each ledger is a stage of it.
type Job struct {
	clients []*client.Client
	job     *driver.Job
	stages  int
}

// OpenJob starts a job whose callers are spread over the given number of clients. The job's name starts with prefix.
// patience bounds the wait for the cluster's first answer.
func OpenJob(ctx context.Context, config client.Config, clients int, prefix string, patience time.Duration) (_ *Job, err error) {
	j := &Job{}
	defer func() {
		if err != nil {
			j.closeClients()
		}
	}()
	name := prefix + rand.Text()[:12]
	for range clients {
		c, err := client.New(config)
		if err != nil {
			return nil, err
		}
		j.clients = append(j.clients, c)
		soon, cancel := context.WithTimeout(ctx, patience)
		_, err = c.ListJobs(soon, &gavelv1.ListJobsRequest{Prefix: name}) // This finds the leader before the clock starts.
		if cancel(); err != nil {
			return nil, err
		}
	}
	// The job outlives an interruption, so that Close can still remove it.
	defer time.AfterFunc(patience, j.closeClients).Stop()
	j.job, err = driver.Acquire(context.WithoutCancel(ctx), j.clients[0], name, driver.Options{})
	return j, err
}

// Close removes the job from the cluster, if the cluster answers in time.
func (j *Job) Close(patience time.Duration) error {
	defer j.closeClients()
	defer time.AfterFunc(patience, j.closeClients).Stop()
	if err := j.job.Discard("the benchmark is over"); err != nil {
		return errors.Join(fmt.Errorf("the job %q is left in the cluster: %w", j.job.Name(), err), j.job.Release())
	}
	return nil
}

func (j *Job) closeClients() {
	for _, c := range j.clients {
		_ = c.Close()
	}
}

// NewLedger starts a stage.
func (j *Job) NewLedger(ctx context.Context, partitions int) (Ledger, error) {
	j.stages++
	s := &stage{Job: j, name: strconv.Itoa(j.stages)}
	_, err := j.clients[0].StartStage(ctx, &gavelv1.StartStageRequest{Job: j.job.Name(), Epoch: j.job.Epoch(), Stage: s.name, Partitions: int32(partitions)})
	return s, err
}

type stage struct {
	*Job
	name string
}

// Commit names no host, because the name would stay in the cluster's list of hosts.
func (s *stage) Commit(ctx context.Context, caller int, request Request) (bool, error) {
	reply, err := s.clients[caller%len(s.clients)].Commit(ctx, &gavelv1.CommitRequest{
		Job: s.job.Name(), Stage: s.name, Partition: request.Partition,
		Attempt: &gavelv1.Attempt{Epoch: s.job.Epoch(), Number: request.Attempt}, Manifest: request.Manifest(),
	})
	verdict := reply.GetVerdict()
	if err == nil && verdict != gavelv1.Verdict_VERDICT_GRANTED && verdict != gavelv1.Verdict_VERDICT_OTHER_WON {
		err = fmt.Errorf("the verdict is %v", verdict)
	}
	return verdict == gavelv1.Verdict_VERDICT_GRANTED, err
}

func (s *stage) Winners(ctx context.Context, visit func(int32, []byte)) error {
	for request := (&gavelv1.GetStageRequest{Job: s.job.Name(), Stage: s.name, PageSize: 2000}); ; {
		page, err := s.clients[0].GetStage(ctx, request)
		for _, slot := range page.GetSlots() {
			visit(slot.GetPartition(), slot.GetManifest())
		}
		if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
			return err
		}
	}
}

func (s *stage) Drop(ctx context.Context) error {
	_, err := s.clients[0].EndStage(ctx, &gavelv1.EndStageRequest{Job: s.job.Name(), Epoch: s.job.Epoch(), Stage: s.name})
	return err
}
