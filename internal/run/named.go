package run

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// No analysis of a command can find every file that it opens, so this file finds only the files that its text names. The
// user is shown the result, and adds the rest with --depends-on.

var (
	// redirection matches a redirection of output, but not a > that is escaped or quoted, as in grep's patterns.
	redirection = regexp.MustCompile(`(^|[^\\'">])>+\s*[^\s;&|()'][^\s;&|()]*`)
	// word finds a path inside an argument, as in --config=a.yaml or sh -c './convert | gzip'.
	word = regexp.MustCompile("[^\\s=;&|()<>'\"`,:@]+")
	// quotedText finds a path with spaces in it.
	quotedText = regexp.MustCompile(`"[^"]*"|'[^']*'`)
	variable   = regexp.MustCompile(`\$(?:\{(\w+)\}|([A-Za-z_]\w*|\d))`)
	// anyVariable also finds a variable that is modified as it is expanded, as in ${NAME%.txt}.
	anyVariable     = regexp.MustCompile(`\$\{?([A-Za-z_]\w*)`)
	changeDirectory = regexp.MustCompile(`\bcd\s+["']?([^\s;&|()"']+)`)
)

// possibleNames gives the parts of the arguments that could name a file. It leaves out the targets of output redirections.
func possibleNames(args []string) (names []string) {
	for i, arg := range args {
		_, value, _ := strings.Cut(arg, "=")
		names = append(names, arg, value)
		arg = expand(redirection.ReplaceAllString(arg, "$1 "), args[i+1:])
		var parts []string
		for _, text := range quotedText.FindAllString(arg, -1) {
			parts = append(parts, text[1:len(text)-1])
		}
		for _, part := range append(parts, word.FindAllString(arg, -1)...) {
			names = append(names, spellings(part, changeDirectory.FindAllStringSubmatch(arg, -1))...)
		}
	}
	return names
}

// expand fills in variables as a shell would, if the text were its script and had these arguments.
func expand(text string, arguments []string) string {
	return variable.ReplaceAllStringFunc(text, func(reference string) string {
		name := strings.Trim(reference, "${}")
		if position, err := strconv.Atoi(name); err == nil && position < len(arguments) {
			return arguments[position]
		} else if name == inputVariable {
			return placeholder
		}
		return os.Getenv(name)
	})
}

// spellings are the paths that a word may stand for.
func spellings(name string, changesOfDirectory [][]string) []string {
	names := []string{withHome(name)}
	if len(name) > 2 && name[0] == '-' && name[1] != '-' { // As in awk -fprogram.awk.
		names = append(names, name[2:])
	}
	for _, change := range changesOfDirectory {
		names = append(names, filepath.Join(withHome(change[1]), name))
	}
	return names
}

func withHome(path string) string {
	if strings.HasPrefix(path, "~/") {
		return os.Getenv("HOME") + path[1:]
	}
	return path
}

// namedVariables gives NAME=VALUE for each variable in the arguments, except those that Gavel sets for each task.
func namedVariables(args []string) (settings []string) {
	for _, found := range anyVariable.FindAllStringSubmatch(strings.Join(args, " "), -1) {
		if value, set := os.LookupEnv(found[1]); set && !strings.HasPrefix(found[1], "GAVEL_TASK_") {
			settings = append(settings, found[1]+"="+value)
		}
	}
	return settings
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
