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
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/gavel/gavel/driver"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/durable"
)

// work is all that determines a run's output. The servers hold its fingerprint, which decides whether a run may resume. The
// copy in the output directory lets an error name what changed, saves reading an untouched input again, and lets
// checkRelated recognize another job's output.
type work struct {
	Fingerprint string   `json:"fingerprint"`
	Command     []string `json:"command"`
	Inputs      []input  `json:"inputs"`
	Scripts     []input  `json:"scripts"`
	// Sidecars is by input.
	Sidecars map[string][]input `json:"sidecars,omitempty"`

	// program is the command's path, unless that depends on the input.
	program       string
	names         []string
	editedScripts []string
	// surroundings is a hash of the working directory, and of the variables that the command names.
	surroundings string
	// unverifiable is set if something that the tasks depend on was not read.
	unverifiable bool
	// taskKeys has, for each task, a hash of all that the task is given except its index.
	taskKeys []string
	// sharedOut is the output directory's real path, if servers are used. It is empty for an embedded node, which moves
	// with its directory, so that the directory can be renamed.
	sharedOut string
}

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
	if err := w.readScripts(ctx, spec, saved); err != nil {
		return nil, err
	}
	if err := w.readSidecars(ctx, spec, saved); err != nil {
		return nil, err
	}
	dir, _ := os.Getwd() // If the directory has been removed, "" matches no earlier run's.
	w.surroundings = hashOf(append(namedVariables(w.Command), dir)...)
	inputPaths := make([]string, len(w.Inputs))
	for i, in := range w.Inputs {
		inputPaths[i] = in.Path
	}
	if w.names, err = outputNames(spec.Name, inputPaths); err != nil {
		return nil, UsageError{err}
	}
	f := fingerprint{
		command: hashOf(w.Command...), inputs: hashOfInputs(w.Inputs), names: hashOf(w.names...), out: hashOf(w.sharedOut),
		emptySuccess: spec.EmptySuccess,
	}
	if spec.Incremental {
		if err := cmp.Or(w.checkIndexIsUnused(), w.checkRelated(saved, spec.Overwrite)); err != nil {
			return nil, err
		}
		f.scripts = hashOf(w.surroundings, hashOfInputs(w.allNamedFiles()), hashOfModes(w.Inputs))
	}
	w.Fingerprint = f.String()
	w.makeKeys()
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
			if err == nil && spec.Incremental {
				err = w.Inputs[i].checkWhollyRead()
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

// checkRelated keeps an incremental run with a mistyped --out from replacing another job's output.
func (w *work) checkRelated(saved *work, overwrite bool) error {
	earlier := byPath(saved.Inputs)
	sharesInput := slices.ContainsFunc(w.Inputs, func(in input) bool { return earlier[in.Path].Path != "" })
	if overwrite || saved.Command == nil || sharesInput || slices.Equal(saved.Command, w.Command) {
		return nil
	}
	return fmt.Errorf("the output is that of another command, %q, on other inputs\nGive another directory, or pass --overwrite to replace it", saved.Command)
}

func hashOfModes(inputs []input) string {
	modes := make([]string, len(inputs))
	for i, in := range inputs {
		modes[i] = in.Modes
	}
	return hashOf(modes...)
}

func (w *work) allNamedFiles() []input {
	all := slices.Clone(w.Scripts)
	for _, in := range w.Inputs {
		all = append(all, w.Sidecars[in.Path]...)
	}
	return all
}

func hashOfInputs(inputs []input) string {
	identities := make([]string, 0, 2*len(inputs))
	for _, in := range inputs {
		identities = append(identities, in.Path, in.SHA256)
	}
	return hashOf(identities...)
}

// makeKeys numbers the repeats of an input that is listed more than once, since a command that samples or shuffles gives
// each repeat its own result.
func (w *work) makeKeys() {
	command, scripts, repeats := hashOf(w.Command...), hashOfInputs(w.Scripts), map[string]int{}
	for _, in := range w.Inputs {
		w.taskKeys = append(w.taskKeys, hashOf(
			command, scripts, w.surroundings, in.Path, in.SHA256, in.Modes, hashOfInputs(w.Sidecars[in.Path]), strconv.Itoa(repeats[in.Path]),
		))
		repeats[in.Path]++
	}
}

// keyOf gives the key of a task's result. Two tasks have the same key only if they were given the same things.
func (w *work) keyOf(partition int, givenIndex bool) string {
	if givenIndex {
		return w.taskKeys[partition] + "@" + strconv.Itoa(partition)
	}
	return w.taskKeys[partition]
}

func (w *work) partitionsByKey() map[string]int {
	all := make(map[string]int, 2*len(w.Inputs))
	for partition := range w.Inputs {
		all[w.keyOf(partition, false)], all[w.keyOf(partition, true)] = partition, partition
	}
	return all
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

const (
	// workFile has no extension, so that no reader's pattern, such as **/*.json, matches it. The first release used
	// firstWorkFile.
	workFile      = driver.PrivateDir + "/_run"
	firstWorkFile = driver.PrivateDir + "/run.json"
)

func (w *work) save(out string) error {
	data, err := json.Marshal(w)
	if err != nil {
		return err
	}
	return errors.Join(durable.WriteFile(filepath.Join(out, workFile), data), os.RemoveAll(filepath.Join(out, firstWorkFile)))
}

// loadWork gives an empty work if none can be read.
func loadWork(out string) *work {
	for _, name := range []string{workFile, firstWorkFile} {
		saved := &work{}
		if data, err := os.ReadFile(filepath.Join(out, name)); err == nil && json.Unmarshal(data, saved) == nil {
			return saved
		}
	}
	return &work{}
}
