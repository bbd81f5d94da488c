package cli

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/internal/testcluster"
)

// cost is a run's time, including that of its tasks.
type cost struct{ elapsed, cpu time.Duration }

// BenchmarkRunAgainstXargs runs 2,000 tasks of 10 ms under "xargs -P" and under "gavel run", in turns. Each input is
// named 0.01, and so on with more digits, so that both run the very same "sleep" with no shell.
func BenchmarkRunAgainstXargs(b *testing.B) {
	dir, files := b.TempDir(), map[string]string{}
	var list strings.Builder
	for i := range 2000 {
		name := fmt.Sprintf("0.010000%04d", i)
		files[name] = name
		fmt.Fprintln(&list, name)
	}
	files["list"] = list.String()
	testcluster.WriteFiles(b, dir, files)
	binary := filepath.Join(b.TempDir(), "gavel")
	testcluster.RunIn(b, "../..", "go", "build", "-o", binary, "./cmd/gavel")

	timed := func(total *cost, args ...string) {
		var stderr bytes.Buffer
		command := exec.Command(args[0], args[1:]...)
		command.Dir, command.Stdin, command.Stderr = dir, strings.NewReader(list.String()), &stderr
		started := time.Now()
		require.NoError(b, command.Run(), stderr.String())
		total.elapsed += time.Since(started)
		total.cpu += command.ProcessState.UserTime() + command.ProcessState.SystemTime()
	}
	// The outputs are removed together at the end, since ext4 with no journal is slow to make files just after many were deleted.
	outputs := b.TempDir()
	for _, parallel := range []int{2, 4, 8, 16} {
		b.Run(fmt.Sprint("parallel=", parallel), func(b *testing.B) {
			var xargs, gavel cost
			for b.Loop() {
				timed(&xargs, "xargs", "-P", strconv.Itoa(parallel), "-n", "1", "sleep")
				timed(&gavel, binary, "run", "--out", filepath.Join(outputs, rand.Text()), "--parallel", strconv.Itoa(parallel), "--inputs", "-", "--", "sleep", "{}")
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(xargs.elapsed.Seconds()/float64(b.N), "xargs-s")
			b.ReportMetric(gavel.elapsed.Seconds()/float64(b.N), "gavel-s")
			b.ReportMetric(xargs.cpu.Seconds()/float64(b.N), "xargs-cpu-s")
			b.ReportMetric(gavel.cpu.Seconds()/float64(b.N), "gavel-cpu-s")
			b.ReportMetric(float64(gavel.elapsed)/float64(xargs.elapsed), "ratio")
		})
	}
}
