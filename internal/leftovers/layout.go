package leftovers

import (
	"crypto/sha256"
	"fmt"
	"path"
	"regexp"
	"strings"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// family selects the rule by which a leftover is judged.
type family int

const (
	goStaging family = iota
	sparkStaging
	sparkShuffles
	logWork
)

// shape matches the path of one kind of leftover. The pattern's first group is the leftover's whole name, and the second is
// the part that identifies its owner.
type shape struct {
	family  family
	kind    Kind
	pattern *regexp.Regexp
}

// shapes has the layouts of docs/publishing.md. A directory's name ends in a slash, so a link to a directory matches no shape.
var shapes = []shape{
	{goStaging, kindStaging, regexp.MustCompile(`(?:^|/)((_gavel/staging/[a-z0-9_][a-z0-9_.-]*/[1-9]\d{0,18}/[a-z0-9_][a-z0-9_.-]*))/`)},
	{sparkStaging, kindStaging, regexp.MustCompile(`(?:^|/)((?:\.gavel-|__magic_job-|__magic/)([0-9a-f]{24}))/`)},
	{sparkStaging, kindWitness, regexp.MustCompile(`(?:^|/)([^/]+/\.gavel-publishing-([0-9a-f]{24}))$`)},
	{sparkShuffles, kindShuffles, regexp.MustCompile(`(?:^|/)(\.gavel-shuffles-([0-9a-f]{24}))/`)},
	{logWork, kindLogWork, regexp.MustCompile(`(?:^|/)(((?:_gavel/log|\.gavel-log-[A-Za-z0-9_.-]+)/_work/_[1-9]\d{0,9}-[0-9a-f]+(?:\.draft)?))/`)},
}

// groupKey is the same for all the leftovers that share one verdict.
type groupKey struct {
	family family
	// dir is a Go output, or the directory above a Spark output or saved shuffles. It is relative to the location.
	dir string
	// id is a Spark tag, or else a path in dir.
	id string
}

type match struct {
	groupKey
	kind Kind
	// root is the leftover's own name.
	root string
}

// recognize finds the outermost leftover that a name is in, since a task may give its files any names.
func recognize(name string) (found match, ok bool) {
	if !strings.Contains(name, "gavel") && !strings.Contains(name, "__magic") {
		return found, false
	}
	start := len(name)
	for _, s := range shapes {
		if at := s.pattern.FindStringSubmatchIndex(name); at != nil && at[2] < start {
			start = at[2]
			found = match{groupKey{s.family, path.Clean(name[:start]), name[at[4]:at[5]]}, s.kind, name[:at[3]]}
		}
	}
	// Skip a key with "//" or ".." in it. No driver writes to such a key, and cleaning the path would lead to another
	// output's log.
	return found, found.root != "" && path.Clean("/"+found.root) == "/"+found.root
}

func tagOf(w *gavelv1.Writer) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %s", w.GetCluster(), w.GetRunId(), w.GetStage()))
	return fmt.Sprintf("%x", sum[:12])
}

// goOutputOf gives the Go output that a name belongs to, if the name is in its log or among the first release's claims.
func goOutputOf(name string) (dir string, ok bool) {
	dir, rest, _ := strings.Cut("/"+name, "/_gavel/")
	return path.Clean("./" + dir), strings.HasPrefix(rest, "log/") || strings.HasPrefix(rest, "owners/")
}

var (
	// taggedFile matches the names that Spark's tasks give their files.
	taggedFile = regexp.MustCompile(`part-\d+-([0-9a-f]{24})-[^/]*$`)
	// uploadRecord matches what a driver writes in its staging for an upload whose key has no tag.
	uploadRecord = regexp.MustCompile(`^/uploads/\d+-[0-9a-f]+$`)
)

const ownerFile = "_owner"
