package check

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/jepsen/internal/history"
	"github.com/gavel/gavel/jepsen/internal/history/historytest"
)

func TestHandoversAreCountedOnceAndOnlyBeforeHealing(t *testing.T) {
	h := &history.History{
		Run:    history.Run{Healed: 8 * time.Second},
		Faults: []history.Fault{{Start: 5500 * time.Millisecond}},
		Ops: historytest.Ops(t, `
			move_output -> verdict:VERDICT_GRANTED slot{fencing_token:1}
			move_output -> verdict:VERDICT_GRANTED slot{fencing_token:1}
			move_output -> verdict:VERDICT_OTHER_WON slot{fencing_token:2}
			a: list_hosts -> hosts{waiting_for{grace_deadline{seconds:9}}}
			b: list_hosts -> hosts{waiting_for{grace_deadline{seconds:9}}}
			a: list_hosts -> hosts{waiting_for{grace_deadline{seconds:9}}}
			b: list_hosts -> hosts{waiting_for{}}
			b: list_hosts -> hosts{waiting_for{grace_deadline{seconds:10}}}
			move_output -> verdict:VERDICT_GRANTED slot{fencing_token:3}`),
	}
	require.Equal(t, Handovers{Moves: 1, Graces: 2, GracesThroughFaults: 1}, CountHandovers(h))
}

func TestARunWithNoHandoversFailsUnlessTheFirstReleaseRecordedIt(t *testing.T) {
	h := soundHistory(t)
	h.Run.Workloads, h.Run.Faulty = []string{"hosts"}, 30*time.Second
	others := enoughTraffic(h).Violations
	h.Ops[0].Result.GetAcquireJob().FeatureLevel = 1
	require.Equal(t, append(others,
		"too few: 0 moved outputs, and the run needs 5",
		"too few: 0 graces that held a drain, and the run needs 3",
		"too few: 0 graces that held one through a fault, and the run needs 1",
	), enoughTraffic(h).Violations)
}
