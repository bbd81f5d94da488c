package check_test

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/jepsen/internal/check"
	"github.com/gavel/gavel/jepsen/internal/history"
	"github.com/gavel/gavel/jepsen/internal/workload"
)

func TestOutputsFindsEachWayToSpoilADirectory(t *testing.T) {
	const winner, loser = "p0-e2-s0-n0", "p0-e1-s0-n0"
	for want, spoil := range map[string]func(*history.Output){
		"":                    func(*history.Output) {},
		"the winner wrote":    func(o *history.Output) { o.Files["part-00000"] = loser + "\n" },
		"no winner's file":    func(o *history.Output) { o.Files["side-"+loser] = loser + "\n" },
		"is missing":          func(o *history.Output) { delete(o.Files, "side-"+winner) },
		"had the winners":     func(o *history.Output) { o.Winners[0] = []string{loser, winner} },
		"does not list":       func(o *history.Output) { delete(o.Files, "_SUCCESS") },
		"too few winners":     func(o *history.Output) { o.Winners = nil },
		"constant is missing": func(o *history.Output) { o.Constants = map[string]string{"constant": ""} },
		"not the output":      func(o *history.Output) { o.Partitions = 2 },
	} {
		sum := sha256.Sum256([]byte(winner + "\n"))
		output := history.Output{Job: "j", Partitions: 1, Winners: map[int][]string{0: {winner}}, Files: map[string]string{
			"part-00000": winner + "\n", "side-" + winner: winner + "\n",
			"_SUCCESS": fmt.Sprintf(`{"files":[{"name":"part-00000","sha256":"%x"},{"name":"side-%s","sha256":"%x"}]}`, sum, winner, sum),
		}}
		spoil(&output)
		violations := check.Outputs(&history.History{Outputs: []history.Output{output}}).Violations
		require.Equal(t, want == "", len(violations) == 0, violations)
		require.Contains(t, strings.Join(violations, "\n"), want)
	}
}

func TestOutputsOfOneWorkloadDoNotCountForAnother(t *testing.T) {
	for silent, job := range map[string]string{"run": workload.DriversPrefix + "1", "drivers": "run-1"} {
		h := &history.History{
			Run:     history.Run{Workloads: []string{"run", "drivers"}},
			Outputs: []history.Output{{Job: job, Partitions: 1, Winners: map[int][]string{0: {"p0-e1-s0-n0"}}}},
		}
		violations := strings.Join(check.Outputs(h).Violations, "\n")
		require.Contains(t, violations, "too few winners were seen to judge the workload "+silent)
		require.Equal(t, 1, strings.Count(violations, "too few winners"))
	}
}
