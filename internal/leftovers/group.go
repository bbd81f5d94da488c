package leftovers

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/publish"
)

// ownerFormat is the version of the jar's owner records.
const ownerFormat = 2

// group is what one writer has in one place, or one of a log's entry directories.
type group struct {
	groupKey
	// parts are in the order of their removal. The part that identifies the group's owner comes last.
	parts []*part
	// writer is nil for a Spark tag with no owner record. For a Go staging, only its cluster and run may be known.
	writer *gavelv1.Writer
	// sparkOutput is the output's name in dir, from the owner record.
	sparkOutput string
	// amongPublished is set if the group is inside another Go job's output. That job's tasks choose their own names, so
	// they may have published files that look like leftovers.
	amongPublished bool
}

// part is one row of the report.
type part struct {
	Extent
	kind  Kind
	store store
	root  string
	// ownParents is how many of the directories above root are Gavel's, and are removed once they are empty.
	ownParents int
	// On S3, these are exactly what is removed.
	names   []string
	uploads []upload
}

// findGroups lists a location and groups its leftovers. It gives what it found even if it could not list everything.
func findGroups(ctx context.Context, s store) ([]*group, error) {
	groups, parts, outputs := map[groupKey]*group{}, map[string]*part{}, map[string]bool{}
	_, inBucket := s.(bucket)
	err := s.walk(ctx, func(name string, measure func() Extent) {
		if dir, ok := goOutputOf(name); ok {
			outputs[dir] = true
		}
		found, ok := recognize(name)
		if !ok {
			return
		}
		if groups[found.groupKey] == nil {
			groups[found.groupKey] = &group{groupKey: found.groupKey}
		}
		g, p := groups[found.groupKey], parts[found.root]
		if p == nil {
			p = &part{kind: found.kind, store: s, root: found.root}
			if g.family == goStaging {
				p.ownParents = strings.Count(g.id, "/") - 1
			}
			if parts[p.root] = p; p.root == g.home() {
				g.parts = append(g.parts, p)
			} else {
				g.addFirst(p)
			}
		}
		if p.add(measure()); inBucket {
			p.names = append(p.names, name)
		}
	})
	for _, g := range groups {
		g.amongPublished = g.isInside(outputs)
	}
	// A log's entry directories sort after the stagings, since the fence entry appended for a staging can make one unneeded.
	return slices.SortedFunc(maps.Values(groups), func(a, b *group) int {
		return cmp.Or(cmp.Compare(a.dir, b.dir), cmp.Compare(a.family, b.family), cmp.Compare(a.id, b.id))
	}), err
}

// isInside tells whether the group is inside one of these Go outputs. An output's own staging and log do not count as inside it.
func (g *group) isInside(outputs map[string]bool) bool {
	inside := outputs[g.dir] && !strings.HasPrefix(g.id, publish.PrivateDir+"/")
	for dir := g.dir; dir != "." && !inside; inside = outputs[dir] {
		dir = path.Dir(dir)
	}
	return inside
}

func (g *group) addFirst(p *part) { g.parts = slices.Insert(g.parts, 0, p) }

// home is the directory that identifies the group's owner, by its name or by its owner record.
func (g *group) home() string {
	switch g.family {
	case sparkStaging:
		return path.Join(g.dir, ".gavel-"+g.id)
	case sparkShuffles:
		return path.Join(g.dir, ".gavel-shuffles-"+g.id)
	default:
		return path.Join(g.dir, g.id)
	}
}

// isOf tells whether the group's name is the one that this writer would use.
func (g *group) isOf(w *gavelv1.Writer) bool {
	if g.family == goStaging {
		return publish.StagingDir(w) == g.id
	}
	return tagOf(w) == g.id
}

// output is relative to the location. It is not known for a tag with no owner record.
func (g *group) output() (name string, known bool) {
	return path.Join(g.dir, g.sparkOutput), g.family == goStaging || g.sparkOutput != ""
}

// identify fills in as much of the group's writer as the files in the location show.
func (g *group) identify(ctx context.Context, s store) error {
	switch g.family {
	case logWork:
		return nil
	case goStaging:
		names := strings.Split(g.id, "/")
		runID, err := strconv.ParseUint(names[3], 10, 64)
		g.writer = &gavelv1.Writer{Cluster: names[2], RunId: runID}
		return err
	}
	data, err := s.read(ctx, path.Join(g.home(), ownerFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var owner struct {
		Format int
		Writer json.RawMessage
		Output string
	}
	writer := &gavelv1.Writer{}
	// A record that is truncated, has a newer format or was copied from another directory counts as no record.
	if json.Unmarshal(data, &owner) == nil && owner.Format == ownerFormat && protojson.Unmarshal(owner.Writer, writer) == nil &&
		g.isOf(writer) && !strings.Contains(owner.Output, "/") && owner.Output != "." && owner.Output != ".." {
		g.writer, g.sparkOutput = writer, owner.Output
	}
	return nil
}

func (g *group) item(p *part, v verdict) Item {
	return Item{
		Kind: p.kind, Path: p.store.locate(p.root), Extent: p.Extent, State: v.state, Reason: v.reason,
		Cluster: g.writer.GetCluster(), Job: g.writer.GetJob(), RunID: g.writer.GetRunId(), Stage: g.writer.GetStage(),
	}
}
