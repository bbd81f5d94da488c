package driver_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/driver"
)

func TestStageThatKeepsGoingCommitsAllTasksButTheFailingOnes(t *testing.T) {
	t.Parallel()
	var committed int
	var givenUp []int
	stage := driver.Stage{
		Name: "s", Partitions: 6, Parallel: 1, MaxAttempts: 2, KeepGoing: true, OnProgress: func(n int) { committed = n },
		OnFailure: func(failure *driver.TaskError) {
			if failure.Final {
				givenUp = append(givenUp, failure.Attempt.Partition)
			}
		},
	}
	_, err := takeOver(t, newMemoryCluster(t), "j").Run(stage, func(_ context.Context, task driver.Task) ([]byte, error) {
		return nil, map[int]error{0: errBroken, 3: driver.Permanent(errBroken)}[task.Partition]
	})
	require.ErrorIs(t, err, errBroken)
	require.Equal(t, 4, committed)
	require.Equal(t, []int{0, 3}, givenUp)
}
