package run

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/gavel/gavel/internal/paths"
)

// BucketDir gives the local directory in which "gavel run" keeps its own files for an output on S3. The default workDir is
// in the user's cache directory.
func BucketDir(workDir, out string) (string, error) {
	if workDir == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("an output on S3 needs a --work-dir: %w", err)
		}
		workDir = filepath.Join(cache, "gavel")
	}
	dir, err := paths.Real(filepath.Join(workDir, hashOf(out)))
	if err != nil {
		return "", fmt.Errorf("the work directory: %w", err)
	}
	return dir, nil
}
