package driver

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// listingsDir keeps a copy of SuccessFile from before the first move, named by its hash. So a later run knows which
// files are Gavel's to replace, even if publishing was cut short.
const listingsDir = PrivateDir + "/listings"

// plan is what publishing removes: exact files, none of which a move creates.
type plan struct {
	Remove []string `json:"remove"`
}

func (p plan) check() error {
	for _, name := range p.Remove {
		if err := CheckName(name); err != nil {
			return fmt.Errorf("the sealed plan: %w", err)
		}
	}
	return nil
}

// planFor lists what earlier jobs published in the directory and these names do not replace.
func (o Output) planFor(published names) (plan, error) {
	var p plan
	if !o.Overwrite {
		for name := range published {
			if _, err := os.Lstat(filepath.Join(o.Dir, name)); !absent(err) {
				return p, fmt.Errorf("%w: %q has appeared in it, and would be replaced", ErrOccupied, filepath.Join(o.Dir, name))
			}
		}
		return p, nil
	}
	sources, err := o.listings()
	if err != nil {
		return p, err
	}
	for _, source := range append(sources, SuccessFile) {
		data, err := os.ReadFile(filepath.Join(o.Dir, source))
		if err != nil && !absent(err) {
			return p, err
		}
		var earlier listing
		if json.Unmarshal(data, &earlier) != nil || earlier.Format != fileFormat {
			continue // Other tools write a _SUCCESS too.
		}
		for _, file := range earlier.Files {
			if use, used := published[file.Name]; (!used || use.isDir) && CheckName(file.Name) == nil {
				p.Remove = append(p.Remove, file.Name)
			}
		}
	}
	slices.Sort(p.Remove)
	p.Remove = slices.Compact(p.Remove)
	return p, nil
}

// listings are relative to the output directory.
func (o Output) listings() ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(o.Dir, listingsDir))
	if absent(err) {
		return nil, nil
	}
	var found []string
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".json") {
			found = append(found, path.Join(listingsDir, entry.Name()))
		}
	}
	return found, err
}
