package publish

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// scratch manages the local directories, outside the output, in which attempts write.
type scratch struct {
	workDir string
	// driver is a random id that marks the names of this driver's directories.
	driver string
}

func newScratch(workDir string) scratch { return scratch{workDir: workDir, driver: newNonce()[:8]} }

// scratchPrefix begins the name of each of a writer's scratch directories, and CLAIM-DRIVER ends it. So a sweep can find
// the directories of a driver that was killed.
func scratchPrefix(s staging) string { return ".gavel-tasks-" + hashBytes([]byte(s.dir))[:16] + "-" }

func (c *scratch) makeWorkDir() (err error) {
	if c.workDir, err = filepath.Abs(c.workDir); err != nil {
		return err
	}
	return os.MkdirAll(c.workDir, 0o777)
}

func (c *scratch) attemptDir(s staging, attempt string) (string, error) {
	own := filepath.Join(c.workDir, fmt.Sprint(scratchPrefix(s), s.claim, "-", c.driver))
	// The mode is private, since the work directory may be one that all users share, such as /tmp.
	if err := os.MkdirAll(own, 0o700); err != nil {
		return "", err
	}
	dir := filepath.Join(own, attempt)
	return dir, os.Mkdir(dir, 0o777)
}

func (c *scratch) removeScratch(s staging, chosen func(claim int64, driver string) bool) error {
	entries, err := os.ReadDir(c.workDir)
	if absent(err) {
		return nil
	}
	for _, entry := range entries {
		if claim, driver, ok := parseClaimed(entry.Name(), scratchPrefix(s)); ok && chosen(claim, driver) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(c.workDir, entry.Name())))
		}
	}
	return err
}

func (c *scratch) close(s staging) error {
	return c.removeScratch(s, func(_ int64, driver string) bool { return driver == c.driver })
}
