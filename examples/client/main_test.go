package main

import (
	"fmt"
	"os"
	"strings"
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

func TestSecondCopyFinishesAfterTheFirstIsKilled(t *testing.T) {
	configs, out := testcluster.Configs(t, 3), t.TempDir()
	testcluster.OpenAll(t, configs)
	args := []string{"-servers", strings.Join(configs[0].Join, ","), "-out", out}
	first := testcluster.Start(t, "", nil, args...)
	first.WaitForText("computing partition 8")
	second := testcluster.Start(t, "", nil, args...)
	first.Kill()

	require.Zero(t, second.Wait())
	require.Less(t, strings.Count(second.Stderr(), "computing"), 20)
	files := testcluster.ReadFiles(t, out)
	require.Len(t, files, 21)
	for n := range 20 {
		require.Equal(t, fmt.Sprintln(n*n), files[fmt.Sprintf("part-%05d", n)])
	}
}
