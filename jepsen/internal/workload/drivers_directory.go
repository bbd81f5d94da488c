package workload

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/jepsen/internal/history"
)

// Drivers is the workload of drivers that publish under a directory.
func Drivers(dir string) func(context.Context, Env) error {
	return driversWorkload{
		jobPrefix: DriversPrefix, newsDelay: 50 * time.Millisecond,
		open: func(name string) (outputStore, error) { return directoryStore(filepath.Join(dir, name)), nil },
	}.work
}

// directoryStore implements outputStore.
type directoryStore string

func (s directoryStore) outputFor(*faultyDriver) driver.Output { return driver.Output{Dir: string(s)} }

func (s directoryStore) read(context.Context) (map[string]string, error) {
	return readOutput(string(s))
}

func (directoryStore) endRound(context.Context, *history.Output) error { return nil }

func (s directoryStore) remove() error { return os.RemoveAll(string(s)) }
