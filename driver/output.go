package driver

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/hashicorp/go-hclog"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/internal/publish"
)

// Output is where a stage's files are published.
type Output struct {
	// Dir is a directory, or s3://BUCKET/PREFIX. It is for this one stage, and is made if need be. Every driver of the
	// job must see the same directory. Any other URL is refused.
	Dir string
	// Overwrite allows a Dir that holds other files. Publishing then replaces the files that have the same names as new
	// ones, removes the files that an earlier Gavel job published there unless they were changed since, and leaves the
	// rest. Nothing is touched until every task has committed, except to finish an earlier job's publish that was cut
	// short.
	Overwrite bool
	// Update is a narrower Overwrite, for a Dir that was last written by a job and a stage of the same names as these. It
	// replaces only files that Gavel published. It fails with [ErrOccupied] if a new file would replace any other file, or
	// if an old file that should be removed has been edited.
	Update bool
	// EmptySuccess makes SuccessFile empty, for readers that take every other file for data. It is refused on S3.
	EmptySuccess bool
	// Input, if set, describes a partition's input, such as by its path. SuccessFile lists the description with each file.
	Input func(partition int) string

	// S3 is the client for a Dir on S3. Nil means one with the AWS SDK's usual credentials, region and endpoint.
	S3 *s3.Client
	// WorkDir is the local directory under which tasks write. Their files are then uploaded to S3, or moved into staging,
	// or copied there from another file system. A stage that is [Stage.OnExecutors] needs a WorkDir that the executors
	// share with the driver. For S3 the default is the system's temporary directory. Otherwise tasks write inside Dir by
	// default, where a reader's pattern such as **/*.parquet can match the files of a task that is running or was killed.
	WorkDir string
}

func (o Output) open(ctx context.Context, logger hclog.Logger) (*publish.Output, error) {
	return publish.Open(ctx, publish.Config{
		Dir: o.Dir, Overwrite: o.Overwrite, Update: o.Update, EmptySuccess: o.EmptySuccess, S3: o.S3, WorkDir: o.WorkDir, Logger: logger,
	})
}

// Check tells, without holding the job or changing anything, whether [Job.Write] would fail at its start: with
// [ErrChanged], [ErrStageStopped], [ErrOccupied] or [ErrOutputMissing]. It is also how to be sure that a job which has
// already succeeded still has its output. If the stage is published, it returns the files.
func (o Output) Check(ctx context.Context, c *client.Client, job string, stage Stage) (files []File, published bool, err error) {
	output, err := o.open(ctx, nil)
	if err != nil {
		return nil, false, err
	}
	return checkOutput(ctx, output, c, job, stage)
}

func checkOutput(ctx context.Context, output *publish.Output, c *client.Client, job string, stage Stage) (files []File, published bool, err error) {
	request := &gavelv1.GetStageRequest{Job: job, Stage: stage.Name, PageSize: 1}
	var occupied error
	for {
		found, err := c.GetStage(ctx, request)
		if !notFound(err) {
			if err == nil {
				err = stage.checkSame(found)
			}
			if err != nil {
				return nil, false, err
			}
		}
		self := &gavelv1.Writer{Cluster: c.ClusterID(), Job: job, RunId: found.GetRunId(), Stage: stage.Name}
		switch {
		case found.GetState() == gavelv1.StageState_STAGE_STATE_PUBLISHED:
			files, err := exported(output.PublishedFiles(ctx, self, found.GetResult()))
			return files, err == nil, err
		case found.GetState() == gavelv1.StageState_STAGE_STATE_SEALED:
			return nil, false, output.CheckOwned(ctx, self)
		case occupied != nil:
			return nil, false, occupied
		}
		// The files in the way may be this job's own, if its driver has just begun to publish. So read the stage once more.
		if occupied = output.CheckFree(ctx, self); occupied == nil {
			return nil, false, nil
		}
	}
}

func notFound(err error) bool {
	reason := client.Reason(err)
	return reason == gavelv1.ErrorReason_ERROR_REASON_JOB_NOT_FOUND || reason == gavelv1.ErrorReason_ERROR_REASON_STAGE_NOT_FOUND
}

// CheckEmpty fails with [ErrOccupied] if Dir holds anything but [PrivateDir]. Other files are allowed with Overwrite, and
// with Update if a Gavel job has claimed Dir before.
func (o Output) CheckEmpty() error {
	output, err := o.open(context.Background(), nil)
	if err != nil {
		return err
	}
	return output.CheckEmpty(context.Background())
}
