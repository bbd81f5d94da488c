package hostctl

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/gavel/gavel/notice"
)

// WriteDrainFile makes the agent that watches a path give notice.
func WriteDrainFile(path string, timeout time.Duration, reason string) error {
	if err := checkDrainFile(path); err != nil {
		return err
	}
	return notice.WriteFile(path, timeout, reason)
}

// RemoveDrainFile makes that agent withdraw its notice.
func RemoveDrainFile(path string) (existed bool, _ error) {
	if err := checkDrainFile(path); err != nil {
		return false, err
	}
	err := os.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// checkDrainFile keeps a hook that runs as root from replacing a device, a socket or a directory.
func checkDrainFile(path string) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("cannot use the drain file %s: it is not a regular file", path)
	}
	return nil
}
