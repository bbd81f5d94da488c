package client

import (
	"context"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// GetWholeStage is GetStage with the slots of every page. Its other fields are the first page's, and later pages
// may show later changes too: watching from its revision misses nothing. It starts again if the stage changes its
// state or is restarted between two pages, so a sealed stage always comes with all its winners.
func (c *Client) GetWholeStage(ctx context.Context, r *gavelv1.GetStageRequest) (*gavelv1.GetStageResponse, error) {
	var whole *gavelv1.GetStageResponse
	for next := proto.CloneOf(r); ; {
		page, err := c.GetStage(ctx, next)
		switch {
		case err != nil:
			return nil, err
		case whole == nil:
			whole = page
		case !samePhase(whole, page):
			whole, next = nil, proto.CloneOf(r)
			continue
		default:
			whole.Slots, whole.NextPageToken = append(whole.Slots, page.GetSlots()...), page.GetNextPageToken()
		}
		if next.PageToken = page.GetNextPageToken(); next.PageToken == "" {
			return whole, nil
		}
	}
}

func samePhase(a, b *gavelv1.GetStageResponse) bool {
	return a.GetRunId() == b.GetRunId() && a.GetState() == b.GetState() && a.GetEpoch() == b.GetEpoch() && a.GetStageAttempt() == b.GetStageAttempt()
}

// ListAllJobs is ListJobs with the jobs of every page.
func (c *Client) ListAllJobs(ctx context.Context, prefix string) ([]*gavelv1.GetJobResponse, error) {
	var jobs []*gavelv1.GetJobResponse
	for r := (&gavelv1.ListJobsRequest{Prefix: prefix}); ; {
		page, err := c.ListJobs(ctx, r)
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, page.GetJobs()...)
		if r.PageToken = page.GetNextPageToken(); r.PageToken == "" {
			return jobs, nil
		}
	}
}

// ListAllStages is ListStages with the stages of every page.
func (c *Client) ListAllStages(ctx context.Context, job string) ([]*gavelv1.StageSummary, error) {
	var stages []*gavelv1.StageSummary
	for r := (&gavelv1.ListStagesRequest{Job: job}); ; {
		page, err := c.ListStages(ctx, r)
		if err != nil {
			return nil, err
		}
		stages = append(stages, page.GetStages()...)
		if r.PageToken = page.GetNextPageToken(); r.PageToken == "" {
			return stages, nil
		}
	}
}

// ListAllHosts is ListHosts with the hosts of every page.
func (c *Client) ListAllHosts(ctx context.Context, r *gavelv1.ListHostsRequest) (*gavelv1.ListHostsResponse, error) {
	all, err := c.ListHosts(ctx, r)
	for next := proto.CloneOf(r); all.GetNextPageToken() != ""; {
		next.PageToken = all.GetNextPageToken()
		page, err := c.ListHosts(ctx, next)
		if err != nil {
			return nil, err
		}
		all.Hosts, all.NextPageToken = append(all.Hosts, page.GetHosts()...), page.GetNextPageToken()
	}
	return all, err
}
