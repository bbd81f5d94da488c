package run

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/durable"
)

// work is all that decides a run's output. Gavel holds its fingerprint. The copy in the output directory decides
// nothing: it lets an error name what changed, and saves reading an untouched input again.
type work struct {
	Fingerprint string   `json:"fingerprint"`
	Command     []string `json:"command"`
	Inputs      []input  `json:"inputs"`
	Scripts     []input  `json:"scripts"`

	// program is the command's path, unless that depends on the input.
	program       string
	names         []string
	editedScripts []string
	// sharedOut is the output directory's real path, if servers are used. An embedded node moves with its directory.
	sharedOut string
}

// fingerprint has a hash for each thing that can change. Its text is stored by servers: keep it as it is.
type fingerprint struct {
	command, inputs, names, out string
}

const maxScriptBytes = 64 << 20

const fingerprintFormat = "gavel-run/1 command=%s inputs=%s names=%s out=%s"

func describeWork(ctx context.Context, spec Spec, localDir string) (_ *work, err error) {
	if len(spec.Inputs) > fsm.MaxPartitions {
		return nil, fmt.Errorf("there are %d inputs, and the limit is %d", len(spec.Inputs), fsm.MaxPartitions)
	}
	w := &work{Command: spec.Command}
	if name := spec.Command[0]; !strings.Contains(name, placeholder) {
		if w.program, err = exec.LookPath(name); err != nil {
			return nil, fmt.Errorf("cannot run %q (no shell is involved; use sh -c for one): %w", name, errors.Unwrap(err))
		}
	}
	if len(spec.Servers) > 0 {
		w.sharedOut = spec.Out
	}
	saved := loadWork(localDir)
	if err := w.readInputs(ctx, spec, localDir, saved); err != nil {
		return nil, err
	}
	w.readScripts(ctx, saved)

	inputPaths := make([]string, len(w.Inputs))
	identities := make([]string, 0, 2*len(w.Inputs))
	for i, in := range w.Inputs {
		inputPaths[i], identities = in.Path, append(identities, in.Path, in.SHA256)
	}
	if w.names, err = outputNames(spec.Name, inputPaths); err != nil {
		return nil, err
	}
	w.Fingerprint = fmt.Sprintf(fingerprintFormat, hashOf(w.Command...), hashOf(identities...), hashOf(w.names...), hashOf(w.sharedOut))
	if saved.Fingerprint != w.Fingerprint {
		w.editedScripts = nil
	}
	return w, nil
}

func (w *work) readInputs(ctx context.Context, spec Spec, localDir string, saved *work) error {
	known := byPath(saved.Inputs)
	w.Inputs = make([]input, len(spec.Inputs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(2 * runtime.GOMAXPROCS(0))
	for i, path := range spec.Inputs {
		group.Go(func() (err error) {
			if err = cmp.Or(ctx.Err(), checkInput(path, localDir, takesPath(spec.Command))); err == nil {
				w.Inputs[i], err = readInput(ctx, path, known[path])
			}
			if err != nil && !errors.Is(err, errIsOutput) {
				return fmt.Errorf("input %q: %w", path, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if w.Inputs = slices.DeleteFunc(w.Inputs, func(in input) bool { return in.Path == "" }); len(w.Inputs) == 0 {
		return errors.New("there are no inputs but the output directory itself")
	}
	return nil
}

// readScripts notes the program, and the small files that its arguments name. Fixing a script and resuming is the
// usual way on after a failure, so an edit gets a warning and is not a change.
func (w *work) readScripts(ctx context.Context, saved *work) {
	known := byPath(saved.Scripts)
	for _, path := range append([]string{w.program}, w.Command[1:]...) {
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxScriptBytes {
			continue
		}
		if script, err := readInput(ctx, path, known[path]); err == nil {
			w.Scripts = append(w.Scripts, script)
			if earlier, ok := known[path]; ok && earlier.SHA256 != script.SHA256 {
				w.editedScripts = append(w.editedScripts, path)
			}
		}
	}
}

func byPath(inputs []input) map[string]input {
	found := make(map[string]input, len(inputs))
	for _, in := range inputs {
		found[in.Path] = in
	}
	return found
}

// hashOf hashes a list so that no other list gives the same bytes.
func hashOf(items ...string) string {
	hash := sha256.New()
	for _, item := range items {
		_, _ = fmt.Fprintf(hash, "%d:%s", len(item), item)
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// defaultJob is the same for every copy that writes to one directory.
func (w *work) defaultJob() string {
	switch name := "run:" + w.sharedOut; {
	case w.sharedOut == "":
		return "run"
	case len(name) > fsm.MaxNameBytes || strings.ToValidUTF8(name, "") != name:
		return "run:" + hashOf(w.sharedOut)
	default:
		return name
	}
}

func workPath(out string) string {
	return filepath.Join(out, driver.PrivateDir, "run.json")
}

func (w *work) save(out string) error {
	data, err := json.Marshal(w)
	if err != nil {
		return err
	}
	if err := durable.MkdirAll(filepath.Dir(workPath(out)), 0o777); err != nil {
		return err
	}
	return durable.WriteFile(workPath(out), data)
}

// loadWork gives an empty work if none can be read.
func loadWork(out string) *work {
	saved := &work{}
	if data, err := os.ReadFile(workPath(out)); err != nil || json.Unmarshal(data, saved) != nil {
		return &work{}
	}
	return saved
}
