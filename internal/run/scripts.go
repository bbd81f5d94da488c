package run

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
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

var (
	redirection = regexp.MustCompile(`>+\s*[^\s;&|()]+`)
	// word finds a path inside an argument, as in --config=a.yaml or sh -c './convert | gzip'.
	word = regexp.MustCompile("[^\\s=;&|()<>'\"`,:@]+")
	// quotedText finds one with spaces in it.
	quotedText = regexp.MustCompile(`"[^"]*"|'[^']*'`)
)

// possibleNames are the parts of the arguments that could name a file, except to redirect output there.
func possibleNames(args []string) (names []string) {
	for _, arg := range args {
		_, value, _ := strings.Cut(arg, "=")
		names = append(names, arg, value)
		arg = redirection.ReplaceAllString(arg, " ")
		for _, text := range quotedText.FindAllString(arg, -1) {
			names = append(names, text[1:len(text)-1])
		}
		names = append(names, word.FindAllString(arg, -1)...)
	}
	return names
}

func addIfFile(files []string, path string) []string {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && !slices.Contains(files, path) {
		return append(files, path)
	}
	return files
}

// namedFiles are the program, and the files and programs that its arguments name.
func namedFiles(program string, args []string) []string {
	found := addIfFile(nil, program)
	for _, name := range possibleNames(args) {
		found = addIfFile(found, name)
		if path, err := exec.LookPath(name); err == nil {
			found = addIfFile(found, path)
		}
	}
	return found
}

// readSidecars hashes the files that the command names for one input alone, as in {}.meta.
func (w *work) readSidecars(ctx context.Context, saved *work) error {
	templates := slices.DeleteFunc(possibleNames(w.Command), func(name string) bool { return !strings.Contains(name, placeholder) })
	w.Sidecars = map[string][]input{}
	for _, in := range w.Inputs {
		var paths []string
		for _, template := range templates {
			if template != placeholder && w.Sidecars[in.Path] == nil {
				paths = addIfFile(paths, strings.ReplaceAll(template, placeholder, in.Path))
			}
		}
		for _, path := range paths {
			sidecar, err := readInput(ctx, path, byPath(saved.Sidecars[in.Path])[path])
			if err != nil {
				return errUnreadable(path, err)
			}
			w.Sidecars[in.Path] = append(w.Sidecars[in.Path], sidecar)
		}
	}
	return nil
}

func errUnreadable(path string, cause error) error {
	return fmt.Errorf("--incremental cannot tell whether %q, which the command names, has changed: %w", path, cause)
}

// readScripts hashes the files that the command line names. Unless the run is incremental, an edit gets a warning and
// is not a change, since fixing a script and resuming is the usual way on after a failure.
func (w *work) readScripts(ctx context.Context, saved *work, incremental bool) error {
	known := byPath(saved.Scripts)
	for _, path := range namedFiles(w.program, w.Command[1:]) {
		if info, err := os.Stat(path); !incremental && (err != nil || info.Size() > maxScriptBytes) {
			continue
		}
		script, err := readInput(ctx, path, known[path])
		if err != nil && incremental {
			return errUnreadable(path, err)
		} else if err != nil {
			continue
		}
		w.Scripts = append(w.Scripts, script)
		if earlier, ok := known[path]; ok && earlier.SHA256 != script.SHA256 {
			w.editedScripts = append(w.editedScripts, path)
		}
	}
	return nil
}

// checkIndexIsUnused refuses a command that would quietly find the variable empty.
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

// scriptWatch notices an edit while tasks run, after which nobody can tell which version a task used.
type scriptWatch struct {
	mu      sync.Mutex
	scripts []input
	edited  string
}

// editedScript gives "" if all are as they were when the run began.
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
		s.scripts[i] = now // Its stamp may have settled.
	}
	return s.edited, nil
}
