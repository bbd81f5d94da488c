package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/internal/testcluster"
)

func TestMain(m *testing.M) {
	if testcluster.IsChild() {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestOtherTwoFinishAfterTheDriverDiesWithItsNode(t *testing.T) {
	addresses, out := testcluster.Addresses(t, 3), t.TempDir()
	var drivers []*testcluster.Process
	for _, address := range addresses {
		drivers = append(drivers, testcluster.Start(t, "", nil, "-bind", address, "-join", strings.Join(addresses, ","), "-data-dir", t.TempDir(), "-out", out))
	}
	var active int
	testcluster.WaitFor(t, "a driver to get under way", func() bool {
		active = slices.IndexFunc(drivers, func(p *testcluster.Process) bool { return strings.Contains(p.Stderr(), "computing partition 8") })
		return active >= 0
	})
	drivers[active].Kill()

	survivors := slices.Delete(drivers, active, active+1)
	for _, survivor := range survivors {
		survivor.WaitForText("the job is done")
	}
	require.Less(t, strings.Count(survivors[0].Stderr()+survivors[1].Stderr(), "computing"), 20)
	files := testcluster.ReadFiles(t, out)
	require.Len(t, files, 21)
	for n := range 20 {
		require.Equal(t, fmt.Sprintln(n*n*n), files[fmt.Sprintf("part-%05d", n)])
	}
	for _, survivor := range survivors {
		survivor.Signal(syscall.SIGINT)
		require.Zero(t, survivor.Wait())
	}
}
