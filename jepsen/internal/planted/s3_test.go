//go:build planted && s3

package planted

import (
	"fmt"
	"os/exec"
	"testing"
)

// TestEveryPlantedBugOnS3IsCaught gives the cluster only a mild fault, since these bugs need none.
func TestEveryPlantedBugOnS3IsCaught(t *testing.T) {
	jepsen := build(t, writeOverlay(t, s3Bugs), "./cmd/gavel-jepsen", "build")
	for _, b := range append(s3Bugs, bug{name: "none"}) {
		t.Run(b.name, func(t *testing.T) {
			b.requireCaught(t, func(try int) *exec.Cmd {
				return exec.Command(jepsen, "--out", t.TempDir(), "--time=10s", fmt.Sprint("--seed=", 1+try), "--workloads=drivers-s3", "--faults=transfer-leader")
			})
		})
	}
}
