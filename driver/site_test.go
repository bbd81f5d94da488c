package driver_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/internal/testcluster"
)

// site is an output on some kind of store.
type site interface {
	// output gives the Output through which one driver reaches the site.
	output(*scriptDriver) driver.Output
	// files leaves out Gavel's private directory.
	files() map[string]string
	lose(job *scriptJob, name string)
	checkClean()
}

type directory struct {
	t    *testing.T
	path string
}

func newDirectory(t *testing.T) site { return directory{t, testcluster.MemoryDir(t)} }

func (d directory) output(*scriptDriver) driver.Output {
	return driver.Output{Dir: d.path, Overwrite: true}
}

func (d directory) files() map[string]string { return testcluster.ReadFiles(d.t, d.path) }

func (d directory) lose(job *scriptJob, name string) {
	paths, _ := filepath.Glob(filepath.Join(d.path, "_gavel/staging/*", fmt.Sprint(job.runID), "*", stagedPattern(name)))
	for _, path := range paths {
		// Spare a file that is not yet committed: removing it would only look as if the task had never written it.
		if content, _ := os.ReadFile(path); name == driver.SuccessFile || string(content) == job.won()[name] {
			require.NoError(d.t, os.Remove(path))
		}
	}
}

func (d directory) checkClean() {
	left, _ := filepath.Glob(filepath.Join(d.path, "_gavel/staging/*/*/*"))
	require.Empty(d.t, left)
}
