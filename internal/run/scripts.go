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

// namedFiles are the program, and the files and programs that its arguments name, except to redirect output there.
func namedFiles(program string, args []string) (found []string) {
	add := func(path string) {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && !slices.Contains(found, path) {
			found = append(found, path)
		}
	}
	add(program)
	for _, arg := range args {
		add(arg)
		if _, value, isOption := strings.Cut(arg, "="); isOption {
			add(value)
		}
		arg = redirection.ReplaceAllString(arg, " ")
		for _, text := range quotedText.FindAllString(arg, -1) {
			add(text[1 : len(text)-1])
		}
		for _, name := range word.FindAllString(arg, -1) {
			add(name)
			if path, err := exec.LookPath(name); err == nil {
				add(path)
			}
		}
	}
	return found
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
			return fmt.Errorf("--incremental cannot tell whether %q, which the command names, has changed: %w", path, err)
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
