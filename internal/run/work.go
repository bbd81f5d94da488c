package run

import (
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

	// program is the command's path, unless that depends on the input.
	program string
	names   []string
	// sharedOut is the output directory's real path, if servers are used. An embedded node moves with its directory.
	sharedOut string
}

// fingerprint has a hash for each thing that can change. Its text is stored by servers: keep it as it is.
type fingerprint struct {
	command, inputs, names, out string
}

const fingerprintFormat = "gavel-run/1 command=%s inputs=%s names=%s out=%s"

func describeWork(ctx context.Context, spec Spec) (*work, error) {
	if len(spec.Inputs) > fsm.MaxPartitions {
		return nil, fmt.Errorf("there are %d inputs, and the limit is %d", len(spec.Inputs), fsm.MaxPartitions)
	}
	w := &work{Command: spec.Command, Inputs: make([]input, len(spec.Inputs))}
	out, err := realPath(spec.Out)
	if err != nil {
		return nil, fmt.Errorf("the output directory %q: %w", spec.Out, err)
	}
	if name := spec.Command[0]; !strings.Contains(name, placeholder) {
		if w.program, err = exec.LookPath(name); err != nil {
			return nil, fmt.Errorf("cannot run %q (no shell is involved; use sh -c for one): %w", name, errors.Unwrap(err))
		}
	}
	if len(spec.Servers) > 0 {
		w.sharedOut = out
	}
	if w.names, err = outputNames(spec.Name, spec.Inputs); err != nil {
		return nil, err
	}
	if err := w.readInputs(ctx, spec, out); err != nil {
		return nil, err
	}

	identities := make([]string, 0, 2*len(w.Inputs))
	for _, in := range w.Inputs {
		identities = append(identities, in.Path, in.SHA256)
	}
	w.Fingerprint = fmt.Sprintf(fingerprintFormat, hashOf(w.Command...), hashOf(identities...), hashOf(w.names...), hashOf(w.sharedOut))
	return w, nil
}

func (w *work) readInputs(ctx context.Context, spec Spec, out string) error {
	known := map[string]input{}
	for _, in := range loadWork(spec.Out).Inputs {
		known[in.Path] = in
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(2 * runtime.GOMAXPROCS(0))
	for i, path := range spec.Inputs {
		group.Go(func() (err error) {
			if err = checkInput(path, out, takesPath(spec.Command)); err == nil {
				w.Inputs[i], err = readInput(ctx, path, known[path])
			}
			if err != nil {
				return fmt.Errorf("input %q: %w", path, err)
			}
			return nil
		})
	}
	return group.Wait()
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

func parseFingerprint(text string) (f fingerprint, err error) {
	_, err = fmt.Sscanf(text, fingerprintFormat, &f.command, &f.inputs, &f.names, &f.out)
	return f, err
}

// changeSince says how this work differs from that of a run with the given fingerprint.
func (w *work) changeSince(started string, saved *work) string {
	now, _ := parseFingerprint(w.Fingerprint)
	then, err := parseFingerprint(started)
	detailed := saved.Fingerprint == started
	switch {
	case err != nil:
		return "the job was started by another program, or another version of this one"
	case then.out != now.out:
		return "the job was started with another output directory; to write to this one as well, give another --job"
	case then.command != now.command && detailed:
		return fmt.Sprintf("the command has changed since the earlier run: it was %q", saved.Command)
	case then.command != now.command:
		return "the command has changed since the earlier run"
	case then.inputs != now.inputs && detailed:
		return changeOfInputs(saved.Inputs, w.Inputs)
	case then.inputs != now.inputs:
		return "the inputs have changed since the earlier run"
	default:
		return "the output names (--name) have changed since the earlier run"
	}
}

func changeOfInputs(then, now []input) string {
	for i := range max(len(then), len(now)) {
		switch {
		case i < len(then) && i < len(now) && then[i].Path == now[i].Path:
			if then[i].SHA256 != now[i].SHA256 {
				return fmt.Sprintf("the content of input %q has changed since the earlier run", now[i].Path)
			}
		case i < len(now) && !hasPath(then, now[i].Path):
			return fmt.Sprintf("the inputs have changed since the earlier run: %q is new", now[i].Path)
		case i < len(then) && !hasPath(now, then[i].Path):
			return fmt.Sprintf("the inputs have changed since the earlier run: %q is no longer among them", then[i].Path)
		default:
			return "the order or number of the inputs has changed since the earlier run"
		}
	}
	return "the inputs have changed since the earlier run"
}

func hasPath(inputs []input, path string) bool {
	return slices.ContainsFunc(inputs, func(in input) bool { return in.Path == path })
}
