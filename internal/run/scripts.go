package run

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
)

const (
	// maxScriptBytes keeps a run that is not incremental from reading a huge file only to warn of an edit.
	maxScriptBytes = 256 << 20
	// maxSourceBytes is the size up to which a script is searched for a variable's name.
	maxSourceBytes = 1 << 20
)

func isTemplate(name string) bool { return strings.Contains(name, placeholder) && name != placeholder }

// readScripts hashes the files that every task depends on. Unless the run is incremental, an edit to one only gets a
// warning, since fixing a script and resuming is the usual way to go on after a failure.
func (w *work) readScripts(ctx context.Context, spec Spec, saved *work) error {
	known := byPath(saved.Scripts)
	declared := slices.DeleteFunc(slices.Clone(spec.DependsOn), func(path string) bool { return strings.Contains(path, placeholder) })
	for _, path := range append(namedFiles(w.program, w.Command[1:]), declared...) {
		script, ok, err := w.readNamed(ctx, spec, path, known[path])
		if err != nil {
			return err
		} else if !ok {
			continue
		}
		w.Scripts = append(w.Scripts, script)
		if earlier, ok := known[path]; ok && earlier.SHA256 != script.SHA256 {
			w.editedScripts = append(w.editedScripts, path)
		}
	}
	return nil
}

// readSidecars hashes the files that only one input's task depends on, such as the one that {}.meta names. Such a file need
// not exist.
func (w *work) readSidecars(ctx context.Context, spec Spec, saved *work) error {
	notTemplate := func(name string) bool { return !isTemplate(name) }
	named, declared := slices.DeleteFunc(possibleNames(w.Command), notTemplate), slices.DeleteFunc(slices.Clone(spec.DependsOn), notTemplate)
	w.Sidecars = map[string][]input{}
	for _, in := range w.Inputs {
		if w.Sidecars[in.Path] != nil {
			continue
		}
		var paths []string
		for _, template := range named {
			paths = addIfFile(paths, strings.ReplaceAll(template, placeholder, in.Path))
		}
		for _, template := range declared {
			if path := strings.ReplaceAll(template, placeholder, in.Path); exists(path) {
				paths = append(paths, path)
			}
		}
		for _, path := range paths {
			if sidecar, ok, err := w.readNamed(ctx, spec, path, byPath(saved.Sidecars[in.Path])[path]); err != nil {
				return err
			} else if ok {
				w.Sidecars[in.Path] = append(w.Sidecars[in.Path], sidecar)
			}
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// readNamed hashes a file that tasks depend on. A run that is not incremental skips a file that is huge or unreadable, and
// returns false. It then records no results, so no later run can reuse them.
func (w *work) readNamed(ctx context.Context, spec Spec, path string, known input) (read input, ok bool, err error) {
	if info, err := os.Stat(path); !spec.Incremental && err == nil && info.Size() > maxScriptBytes {
		w.unverifiable = true
		return read, false, nil
	}
	if read, err = readInput(ctx, path, known); err == nil {
		err = read.checkWhollyRead()
	}
	if err != nil && (spec.Incremental || slices.Contains(spec.DependsOn, path)) {
		return read, false, fmt.Errorf("cannot tell whether %q, which the tasks depend on, has changed: %w", path, err)
	}
	w.unverifiable = w.unverifiable || err != nil
	return read, err == nil, nil
}

// watched lists, for the user, the paths besides its input whose change makes a task run again.
func (w *work) watched(spec Spec) (names []string) {
	for _, script := range w.Scripts {
		names = append(names, script.Path)
	}
	for _, name := range slices.Concat(possibleNames(w.Command), spec.DependsOn) {
		if isTemplate(name) && !strings.ContainsAny(name, " \n") && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// checkIndexIsUnused refuses a command that uses GAVEL_TASK_INDEX, which it would silently find empty in an incremental run.
func (w *work) checkIndexIsUnused() error {
	refuse := func(user string) error {
		return fmt.Errorf("%s uses %s, which --incremental does not set: a result is kept when its input moves in the list. "+
			"Use $GAVEL_TASK_INPUT, or {index} in --name", user, indexVariable)
	}
	if strings.Contains(strings.Join(w.Command, " "), indexVariable) {
		return UsageError{refuse("the command")}
	}
	for _, script := range w.Scripts {
		if info, err := os.Stat(script.Path); err != nil || info.Size() > maxSourceBytes {
			continue
		}
		if source, _ := os.ReadFile(script.Path); bytes.Contains(source, []byte(indexVariable)) {
			return refuse(fmt.Sprintf("%q", script.Path))
		}
	}
	return nil
}

// scriptWatch notices a script that is edited while tasks run. After such an edit, nobody can tell which version a task used.
type scriptWatch struct {
	mu      sync.Mutex
	scripts []input
	edited  string
}

// editedScript gives the path of a script that has changed since the run began, or "" if none has.
func (s *scriptWatch) editedScript(ctx context.Context) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := 0; i < len(s.scripts) && s.edited == ""; i++ {
		now, err := readInput(ctx, s.scripts[i].Path, s.scripts[i])
		if ctx.Err() != nil {
			return "", ctx.Err()
		} else if err != nil || now.SHA256 != s.scripts[i].SHA256 {
			s.edited = s.scripts[i].Path
		}
		s.scripts[i] = now // It may have a stamp by now, which saves reading it next time.
	}
	return s.edited, nil
}
