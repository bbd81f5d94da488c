package leftovers

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// pendingUploads has a location's pending uploads. They must be listed after the objects. Otherwise an upload that began in
// between would be missed, and its record deleted.
type pendingUploads struct {
	bucket bucket
	byID   map[string]upload
	byTag  map[string][]upload
}

func listPending(ctx context.Context, b bucket) (*pendingUploads, error) {
	all, err := b.listUploads(ctx)
	p := &pendingUploads{b, map[string]upload{}, map[string][]upload{}}
	for _, u := range all {
		p.byID[u.id] = u
		if tag := taggedFile.FindStringSubmatch(u.name); tag != nil {
			p.byTag[tag[1]] = append(p.byTag[tag[1]], u)
		}
	}
	return p, err
}

// assign moves a writer's uploads to its group.
func (p *pendingUploads) assign(ctx context.Context, g *group) error {
	if len(p.byID) == 0 || g.family != goStaging && g.family != sparkStaging {
		return nil
	}
	ids, err := p.recorded(ctx, g)
	if err != nil {
		return err
	}
	output, known := g.output()
	for _, u := range p.byTag[g.id] {
		// Outside the output, an upload with this tag may be another program's copy of a published file.
		if known && strings.HasPrefix(u.name, output+"/") {
			ids = append(ids, u.id)
		}
	}
	own := &part{kind: kindUploads, store: p.bucket, root: output}
	for _, id := range ids {
		if u, pending := p.byID[id]; pending {
			own.uploads = append(own.uploads, u)
			delete(p.byID, id)
		}
	}
	extents := make([]Extent, len(own.uploads))
	err = inParallel(own.uploads, func(i int, u upload) (err error) {
		extents[i], err = p.bucket.measure(ctx, u)
		return err
	})
	for _, extent := range extents {
		own.add(extent)
	}
	if len(own.uploads) > 0 {
		g.addFirst(own)
	}
	return err
}

// recorded gives the ids of the pending uploads that a staging has records of.
func (p *pendingUploads) recorded(ctx context.Context, g *group) ([]string, error) {
	output, known := g.output()
	records := slices.DeleteFunc(slices.Clone(g.parts[len(g.parts)-1].names), func(name string) bool {
		return !known || !uploadRecord.MatchString(strings.TrimPrefix(name, g.home()))
	})
	ids := make([]string, len(records))
	return ids, inParallel(records, func(i int, record string) error {
		data, err := p.bucket.read(ctx, record)
		if errors.Is(err, fs.ErrNotExist) {
			return nil // A driver or another cleaner has swept it.
		} else if err != nil {
			return err
		}
		file := &gavelv1.StagedFile{}
		if protojson.Unmarshal(data, file) != nil {
			return fmt.Errorf("%q is damaged, or is from a newer version of Gavel", p.bucket.locate(record))
		}
		// Compare the keys, since a staging that was copied along with its output has records of the original's uploads.
		if id := file.GetUpload().GetId(); p.byID[id].name == path.Join(output, file.GetName()) {
			ids[i] = id
		}
		return nil
	})
}

// unassigned gives one item for the uploads that belong to no group, if there are any. They are not measured, since they
// may not be Gavel's.
func (p *pendingUploads) unassigned() []Item {
	if len(p.byID) == 0 {
		return nil
	}
	item := Item{Kind: kindUploads, Path: p.bucket.locate(""), State: Unknown, Reason: "no record says whose they are: leave them to a lifecycle rule"}
	for _, u := range p.byID {
		item.add(Extent{Files: 1, Modified: u.begun})
	}
	return []Item{item}
}
