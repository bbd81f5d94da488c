package leftovers

import (
	"context"
	"fmt"
	"strings"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
)

// maxEpochs is more epochs than any cluster gives out. So a run id that is further than this above a cluster's floor comes
// from another cluster, which was restored from this one.
const maxEpochs = 1 << 32

// Cluster is a cluster that can be asked about its jobs.
type Cluster struct {
	Client *client.Client
	// JobPrefix is the prefix of job names that the client's token is limited to.
	JobPrefix string
	// Patience bounds the wait for each answer.
	Patience time.Duration
}

// roster is a cluster's jobs. It must be made after the files are listed, or a job that began in between would seem to be gone.
type roster struct {
	Cluster
	id    string
	floor uint64
	byRun map[uint64]*gavelv1.GetJobResponse
	// stages is filled as it is needed. It has nil for a run that has gone since the jobs were listed.
	stages map[uint64]map[string]gavelv1.StageState
	// byTag is built only once a Spark tag with no owner record needs it.
	byTag map[string]*gavelv1.Writer
}

func newRoster(ctx context.Context, c Cluster) (*roster, error) {
	ctx, cancel := context.WithTimeout(ctx, c.Patience)
	defer cancel()
	jobs, err := c.Client.ListAllJobs(ctx, c.JobPrefix)
	if err != nil {
		return nil, fmt.Errorf("cannot list the jobs: %w", err)
	}
	r := &roster{
		Cluster: c, id: c.Client.ClusterID(), floor: c.Client.EpochFloor(),
		byRun: map[uint64]*gavelv1.GetJobResponse{}, stages: map[uint64]map[string]gavelv1.StageState{},
	}
	for _, job := range jobs {
		r.byRun[job.GetRunId()] = job
	}
	return r, nil
}

func (r *roster) stagesOf(ctx context.Context, runID uint64) (map[string]gavelv1.StageState, error) {
	job := r.byRun[runID]
	if stages, loaded := r.stages[runID]; loaded || job == nil {
		return stages, nil
	}
	ctx, cancel := context.WithTimeout(ctx, r.Patience)
	defer cancel()
	listed, err := r.Client.ListAllStages(ctx, job.GetJob())
	if err == nil { // Read the job again, since its name may have passed to a new run meanwhile.
		job, err = r.Client.GetJob(ctx, &gavelv1.GetJobRequest{Job: job.GetJob()})
	}
	if client.Reason(err) == gavelv1.ErrorReason_ERROR_REASON_JOB_NOT_FOUND || err == nil && job.GetRunId() != runID {
		r.stages[runID] = nil
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	stages := map[string]gavelv1.StageState{}
	for _, stage := range listed {
		stages[stage.GetStage()] = stage.GetState()
	}
	r.byRun[runID], r.stages[runID] = job, stages
	return stages, nil
}

func (r *roster) writer(runID uint64, stage string) *gavelv1.Writer {
	return &gavelv1.Writer{Cluster: r.id, Job: r.byRun[runID].GetJob(), RunId: runID, Stage: stage}
}

// writerOfTag gives nil if no stage of any job has the tag.
func (r *roster) writerOfTag(ctx context.Context, tag string) (*gavelv1.Writer, error) {
	if r.byTag == nil {
		byTag := map[string]*gavelv1.Writer{}
		for runID := range r.byRun {
			stages, err := r.stagesOf(ctx, runID)
			if err != nil {
				return nil, err
			}
			for stage := range stages {
				writer := r.writer(runID, stage)
				byTag[tagOf(writer)] = writer
			}
		}
		r.byTag = byTag
	}
	return r.byTag[tag], nil
}

// judge is for a group whose writer belongs to this cluster. It fills in the writer's job and stage.
func (r *roster) judge(ctx context.Context, g *group) verdict {
	runID := g.writer.GetRunId()
	stages, err := r.stagesOf(ctx, runID)
	if err != nil {
		return failure(err)
	} else if stages == nil {
		return r.judgeAbsent(g.writer)
	}
	for stage, state := range stages {
		if writer := r.writer(runID, stage); g.isOf(writer) {
			g.writer = writer
			return judgeStage(r.byRun[runID], state)
		}
	}
	return verdict{state: Unknown, reason: "its job has no such stage"}
}

func (r *roster) judgeAbsent(w *gavelv1.Writer) verdict {
	switch {
	case !strings.HasPrefix(w.GetJob(), r.JobPrefix):
		return verdict{state: Unknown, reason: fmt.Sprintf("the token is only for jobs whose names start with %q", r.JobPrefix)}
	case w.GetRunId() <= r.floor:
		return verdict{state: Unknown, reason: "its run is from before the cluster was restored, and the former cluster may have it"}
	case w.GetRunId()-r.floor > maxEpochs:
		return verdict{state: Unknown, reason: "its run belongs to a cluster that was restored from this one"}
	}
	return verdict{state: Unneeded, reason: "its job was deleted or forgotten"}
}

func judgeStage(job *gavelv1.GetJobResponse, state gavelv1.StageState) verdict {
	switch {
	case state == gavelv1.StageState_STAGE_STATE_PUBLISHED:
		return verdict{state: Unneeded, reason: "its stage is published", published: true}
	case state == gavelv1.StageState_STAGE_STATE_ENDED:
		return verdict{state: Unneeded, reason: "its stage has ended"}
	case state == gavelv1.StageState_STAGE_STATE_ABORTED:
		return verdict{state: Unneeded, reason: "its stage was aborted"}
	case job.GetLease() == gavelv1.LeaseState_LEASE_STATE_LIVE:
		return verdict{state: Live, reason: "its job is running"}
	case state == gavelv1.StageState_STAGE_STATE_OPEN:
		return verdict{state: Resumable, reason: "a rerun would resume from it; gavel job delete gives that up"}
	}
	return verdict{state: Publishing, reason: "its stage is sealed: run the job again to finish it"}
}
