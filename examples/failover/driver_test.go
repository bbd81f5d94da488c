// This is how to test a driver of your own against a cluster that loses its leader.
//
//	go test ./examples/failover
package failover

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/client"
	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/jepsen"
)

// myDriver stands for the code under test.
func myDriver(ctx context.Context, servers []string, out string, compute func(partition int) []byte) error {
	c, err := client.New(client.Config{Servers: servers})
	if err != nil {
		return err
	}
	defer c.Close()
	job, err := driver.Acquire(ctx, c, "mine", driver.Options{})
	if err != nil {
		return err
	}
	defer job.Release()
	_, err = job.Write(driver.Stage{Name: "write", Partitions: 20}, driver.Output{Dir: out}, func(_ context.Context, task driver.Task) error {
		return os.WriteFile(filepath.Join(task.Dir, fmt.Sprint("part-", task.Partition)), compute(task.Partition), 0o666)
	})
	if err != nil {
		return err
	}
	return job.Finish()
}

func TestMyDriverOutlastsTheLeader(t *testing.T) {
	for name, fault := range map[string]func(*jepsen.Server){
		"killed": (*jepsen.Server).Kill, "cut off": (*jepsen.Server).Isolate, "paused": (*jepsen.Server).Pause,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster, out := jepsen.Start(t, jepsen.Config{}), t.TempDir()
			leader, err := cluster.Leader(t.Context())
			require.NoError(t, err)

			var tasks atomic.Int32
			require.NoError(t, myDriver(t.Context(), cluster.Addresses(), out, func(partition int) []byte {
				switch tasks.Add(1) {
				case 5:
					fault(leader)
				case 15:
					cluster.Heal()
				}
				return fmt.Append(nil, partition)
			}))

			require.EqualValues(t, 20, tasks.Load(), "a task ran twice")
			for partition := range 20 {
				content, err := os.ReadFile(filepath.Join(out, fmt.Sprint("part-", partition)))
				require.NoError(t, err)
				require.Equal(t, fmt.Sprint(partition), string(content))
			}
		})
	}
}
