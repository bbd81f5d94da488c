package client

import (
	"context"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// AcquireJob makes the caller the job's driver, under a new epoch, if no other driver has a live lease.
func (c *Client) AcquireJob(ctx context.Context, r *gavelv1.AcquireJobRequest) (*gavelv1.AcquireJobResponse, error) {
	return call[*gavelv1.AcquireJobResponse](ctx, c, r)
}

// RenewJob gives the lease its full ttl again.
func (c *Client) RenewJob(ctx context.Context, r *gavelv1.RenewJobRequest) (*gavelv1.RenewJobResponse, error) {
	return call[*gavelv1.RenewJobResponse](ctx, c, r)
}

// ReleaseJob lets the next driver in at once. Every decision stays.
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
	return call[*gavelv1.CommitResponse](ctx, c, r)
}

// TaskCompleted reports how an attempt ended.
func (c *Client) TaskCompleted(ctx context.Context, r *gavelv1.TaskCompletedRequest) (*gavelv1.TaskCompletedResponse, error) {
	return call[*gavelv1.TaskCompletedResponse](ctx, c, r)
}

// DiscardOutput frees a slot whose winner's files are gone.
func (c *Client) DiscardOutput(ctx context.Context, r *gavelv1.DiscardOutputRequest) (*gavelv1.DiscardOutputResponse, error) {
	return call[*gavelv1.DiscardOutputResponse](ctx, c, r)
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

// ListStages lists a job's stages.
func (c *Client) ListStages(ctx context.Context, r *gavelv1.ListStagesRequest) (*gavelv1.ListStagesResponse, error) {
	return call[*gavelv1.ListStagesResponse](ctx, c, r)
}
