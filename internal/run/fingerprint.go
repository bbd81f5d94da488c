package run

import (
	"fmt"
	"slices"
	"strings"
)

// fingerprint has a hash for each thing that can change between runs. Servers store its text, so the format must not change.
type fingerprint struct {
	command, inputs, names, out string
	// scripts is set only in an incremental run.
	scripts      string
	emptySuccess bool
}

const (
	fingerprintFormat = "gavel-run/1 command=%s inputs=%s names=%s out=%s"
	emptySuccessField = " success=empty"
	scriptsField      = " scripts="
)

func (f fingerprint) String() string {
	text := fmt.Sprintf(fingerprintFormat, f.command, f.inputs, f.names, f.out)
	if f.emptySuccess {
		text += emptySuccessField
	}
	if f.scripts != "" {
		text += scriptsField + f.scripts
	}
	return text
}

func parseFingerprint(text string) (f fingerprint, err error) {
	text, f.scripts, _ = strings.Cut(text, scriptsField)
	text, f.emptySuccess = strings.CutSuffix(text, emptySuccessField)
	_, err = fmt.Sscanf(text, fingerprintFormat, &f.command, &f.inputs, &f.names, &f.out)
	return f, err
}

// embedded tells whether the run had no servers.
func (f fingerprint) embedded() bool { return f.out == hashOf("") }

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
	case then.scripts != now.scripts && then.scripts != "" && now.scripts != "" && then.inputs == now.inputs:
		return changeOfScripts(saved.allNamedFiles(), w.allNamedFiles(), detailed)
	case then.inputs != now.inputs && detailed:
		return changeOfInputs(saved.Inputs, w.Inputs)
	case then.inputs != now.inputs:
		return "the inputs have changed since the earlier run"
	case then.names != now.names:
		return "the output names (--name) have changed since the earlier run"
	case then.emptySuccess != now.emptySuccess:
		return "only one of this run and the earlier one has --empty-success"
	case then.scripts == "":
		return "the earlier run was not incremental"
	default:
		return "the earlier run was incremental"
	}
}

func changeOfScripts(then, now []input, detailed bool) string {
	known := byPath(then)
	for _, script := range now {
		if detailed && known[script.Path].SHA256 != script.SHA256 {
			return fmt.Sprintf("%q, which the command names, has changed since the earlier run", script.Path)
		}
	}
	return "a file or a variable that the command names, an input's permissions or the working directory have changed since the earlier run"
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
