package client

import (
	"context"
	"crypto/rand"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/codec"
	"github.com/gavel/gavel/internal/protocol"
)

// AcquireJob makes the caller the job's driver, under a new epoch, if no other driver has a live lease.
func (c *Client) AcquireJob(ctx context.Context, r *gavelv1.AcquireJobRequest) (*gavelv1.AcquireJobResponse, error) {
	return call[*gavelv1.AcquireJobResponse](ctx, c, r)
}

// RenewJob gives the lease its full ttl again.
func (c *Client) RenewJob(ctx context.Context, r *gavelv1.RenewJobRequest) (*gavelv1.RenewJobResponse, error) {
	return call[*gavelv1.RenewJobResponse](ctx, c, r)
}

// AttendJob blocks while the caller's epoch is the job's current one. If the call is cut short, even by its context,
// the lease lapses early.
func (c *Client) AttendJob(ctx context.Context, r *gavelv1.AttendJobRequest) (*gavelv1.AttendJobResponse, error) {
	return call[*gavelv1.AttendJobResponse](ctx, c, r)
}

// ReleaseJob gives up the lease, so that the next driver can acquire the job at once. Every decision stays.
func (c *Client) ReleaseJob(ctx context.Context, r *gavelv1.ReleaseJobRequest) (*gavelv1.ReleaseJobResponse, error) {
	return call[*gavelv1.ReleaseJobResponse](ctx, c, r)
}

// FinishJob records the outcome and drops all slots, for good.
func (c *Client) FinishJob(ctx context.Context, r *gavelv1.FinishJobRequest) (*gavelv1.FinishJobResponse, error) {
	return call[*gavelv1.FinishJobResponse](ctx, c, r)
}

// DeleteJob forgets a run and frees its name.
func (c *Client) DeleteJob(ctx context.Context, r *gavelv1.DeleteJobRequest) (*gavelv1.DeleteJobResponse, error) {
	return call[*gavelv1.DeleteJobResponse](ctx, c, r)
}

// GetJob reads or watches a job.
func (c *Client) GetJob(ctx context.Context, r *gavelv1.GetJobRequest) (*gavelv1.GetJobResponse, error) {
	return call[*gavelv1.GetJobResponse](ctx, c, r)
}

// ListJobs lists jobs.
func (c *Client) ListJobs(ctx context.Context, r *gavelv1.ListJobsRequest) (*gavelv1.ListJobsResponse, error) {
	return call[*gavelv1.ListJobsResponse](ctx, c, r)
}

// StartStage opens a stage, or resumes it with every slot kept.
func (c *Client) StartStage(ctx context.Context, r *gavelv1.StartStageRequest) (*gavelv1.StartStageResponse, error) {
	return call[*gavelv1.StartStageResponse](ctx, c, r)
}

// CanCommit asks to hold a partition's slot, for an attempt that writes in place.
func (c *Client) CanCommit(ctx context.Context, r *gavelv1.CanCommitRequest) (*gavelv1.CanCommitResponse, error) {
	return call[*gavelv1.CanCommitResponse](ctx, c, r)
}

// Commit asks to win a partition. Whatever the answer, the attempt must not delete its files.
func (c *Client) Commit(ctx context.Context, r *gavelv1.CommitRequest) (*gavelv1.CommitResponse, error) {
	sent := codec.CopyCommit(r) // Too frequent for reflection.
	if sent == nil {
		return call[*gavelv1.CommitResponse](ctx, c, r)
	}
	result, err := c.answer(ctx, sent)
	if err == nil && result.GetCommit() == nil {
		err = errWrongReply
	}
	return result.GetCommit(), err
}

// TaskCompleted reports how an attempt ended.
func (c *Client) TaskCompleted(ctx context.Context, r *gavelv1.TaskCompletedRequest) (*gavelv1.TaskCompletedResponse, error) {
	return call[*gavelv1.TaskCompletedResponse](ctx, c, r)
}

// DiscardOutput frees a slot whose winner's files are gone.
func (c *Client) DiscardOutput(ctx context.Context, r *gavelv1.DiscardOutputRequest) (*gavelv1.DiscardOutputResponse, error) {
	return call[*gavelv1.DiscardOutputResponse](ctx, c, r)
}

// MoveOutput replaces a winning shuffle output with a copy of it.
func (c *Client) MoveOutput(ctx context.Context, r *gavelv1.MoveOutputRequest) (*gavelv1.MoveOutputResponse, error) {
	return call[*gavelv1.MoveOutputResponse](ctx, c, r)
}

// SealStage freezes the winners, before publishing.
func (c *Client) SealStage(ctx context.Context, r *gavelv1.SealStageRequest) (*gavelv1.SealStageResponse, error) {
	return call[*gavelv1.SealStageResponse](ctx, c, r)
}

// EndStage stops a stage: a sealed one as published, any other as ended.
func (c *Client) EndStage(ctx context.Context, r *gavelv1.EndStageRequest) (*gavelv1.EndStageResponse, error) {
	return call[*gavelv1.EndStageResponse](ctx, c, r)
}

// AbortStage stops a stage without publishing it.
func (c *Client) AbortStage(ctx context.Context, r *gavelv1.AbortStageRequest) (*gavelv1.AbortStageResponse, error) {
	return call[*gavelv1.AbortStageResponse](ctx, c, r)
}

// GetStage reads or watches a stage and its slots.
func (c *Client) GetStage(ctx context.Context, r *gavelv1.GetStageRequest) (*gavelv1.GetStageResponse, error) {
	return call[*gavelv1.GetStageResponse](ctx, c, r)
}

// GetStageMap counts a stage's slots in cells, which are equal ranges of partitions, so that the stage can be drawn.
func (c *Client) GetStageMap(ctx context.Context, r *gavelv1.GetStageMapRequest) (*gavelv1.GetStageMapResponse, error) {
	return call[*gavelv1.GetStageMapResponse](ctx, c, r)
}

// ListStages lists a job's stages.
func (c *Client) ListStages(ctx context.Context, r *gavelv1.ListStagesRequest) (*gavelv1.ListStagesResponse, error) {
	return call[*gavelv1.ListStagesResponse](ctx, c, r)
}

// DecommissionHost gives notice that a host is leaving. A notice with no id is given one, so that retries are harmless.
func (c *Client) DecommissionHost(ctx context.Context, r *gavelv1.DecommissionHostRequest) (*gavelv1.DecommissionHostResponse, error) {
	if r != nil && r.GetNoticeId() == "" {
		r = proto.CloneOf(r)
		r.NoticeId = rand.Text()
	}
	return call[*gavelv1.DecommissionHostResponse](ctx, c, r)
}

// RecommissionHost withdraws a host's notices.
func (c *Client) RecommissionHost(ctx context.Context, r *gavelv1.RecommissionHostRequest) (*gavelv1.RecommissionHostResponse, error) {
	return call[*gavelv1.RecommissionHostResponse](ctx, c, r)
}

// ReleaseHost says that a job is done on a decommissioning host.
func (c *Client) ReleaseHost(ctx context.Context, r *gavelv1.ReleaseHostRequest) (*gavelv1.ReleaseHostResponse, error) {
	return call[*gavelv1.ReleaseHostResponse](ctx, c, r)
}

// ExcludeHost excludes a host or an executor, for one job or for all. This adds a bar, which is one entry of the blacklist.
func (c *Client) ExcludeHost(ctx context.Context, r *gavelv1.ExcludeHostRequest) (*gavelv1.ExcludeHostResponse, error) {
	return call[*gavelv1.ExcludeHostResponse](ctx, c, r)
}

// IncludeHost lifts one bar.
func (c *Client) IncludeHost(ctx context.Context, r *gavelv1.IncludeHostRequest) (*gavelv1.IncludeHostResponse, error) {
	return call[*gavelv1.IncludeHostResponse](ctx, c, r)
}

// ListHosts lists or watches the hosts.
func (c *Client) ListHosts(ctx context.Context, r *gavelv1.ListHostsRequest) (*gavelv1.ListHostsResponse, error) {
	return call[*gavelv1.ListHostsResponse](ctx, c, r)
}

// ReportFetchFailure reports that a shuffle output could not be fetched. It discards the job's outputs on that host,
// and counts the failure against the reading stage.
func (c *Client) ReportFetchFailure(ctx context.Context, r *gavelv1.ReportFetchFailureRequest) (*gavelv1.ReportFetchFailureResponse, error) {
	return call[*gavelv1.ReportFetchFailureResponse](ctx, c, r)
}

// Batch makes calls in one step: no watcher sees only some of them. Each still succeeds or is refused alone, in its
// result. It suits up to a few thousand small calls, none of which waits.
func (c *Client) Batch(ctx context.Context, r *gavelv1.BatchRequest) (*gavelv1.BatchResponse, error) {
	if c.life.Err() != nil {
		return nil, ErrClosed
	}
	calls := proto.CloneOf(r).GetCalls()
	if size := proto.Size(r); size > fsm.MaxRequestBytes {
		return nil, protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_LIMIT_EXCEEDED, "the batch has %d bytes, and the limit is %d", size, fsm.MaxRequestBytes)
	} else if len(calls) == 0 {
		return &gavelv1.BatchResponse{}, nil
	}
	return retry(ctx, c, func() (*gavelv1.BatchResponse, error) {
		results, err := c.sendAlone(ctx, calls)
		return &gavelv1.BatchResponse{Results: results}, err
	})
}

// ReportJob records a job's failures, its output and what it waits for, for people to read.
func (c *Client) ReportJob(ctx context.Context, r *gavelv1.ReportJobRequest) (*gavelv1.ReportJobResponse, error) {
	return call[*gavelv1.ReportJobResponse](ctx, c, r)
}

// GetHistory reads what has happened to a job or a host.
func (c *Client) GetHistory(ctx context.Context, r *gavelv1.GetHistoryRequest) (*gavelv1.GetHistoryResponse, error) {
	return call[*gavelv1.GetHistoryResponse](ctx, c, r)
}
