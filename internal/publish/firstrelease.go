package publish

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// This file reads what Gavel's first release stored. That release kept no log, and wrote only to file systems.
const (
	firstFormat = 1
	// firstOwnersDir has NUMBER/owner.json for each claim. The highest number counts.
	firstOwnersDir = PrivateDir + "/owners"
	// firstListingsDir has copies of SuccessFile from before a publish began.
	firstListingsDir = PrivateDir + "/listings"
	// firstFenceDirs matches the directories that a driver of the first release renames files through. Without its
	// directory, such a driver can neither remove a file nor write SuccessFile.
	firstFenceDirs = stagingRoot + "/*/*/*/publisher-*"
)

func (p payloads) decodeFirst(ctx context.Context, data []byte, value any) error {
	var payload struct {
		Value        json.RawMessage
		File, SHA256 string
	}
	err := json.Unmarshal(data, &payload)
	if err == nil && payload.File != "" {
		payload.Value, err = p.readOverflow(ctx, &gavelv1.Overflow{File: payload.File, Sha256: payload.SHA256})
	}
	if err != nil {
		return err
	}
	return json.Unmarshal(payload.Value, value)
}

func (p payloads) decodeFirstManifest(ctx context.Context, data []byte) (*gavelv1.Manifest, error) {
	var first struct{ Files []File }
	err := p.decodeFirst(ctx, data, &first)
	m := &gavelv1.Manifest{}
	for _, file := range first.Files {
		m.Files, m.Input = append(m.Files, file.record()), file.Input
	}
	return m, err
}

func (p payloads) decodeFirstPlan(ctx context.Context, data []byte) (*gavelv1.Plan, error) {
	var first struct{ Remove []string }
	err := p.decodeFirst(ctx, data, &first)
	return &gavelv1.Plan{Removals: first.Remove}, err
}

// firstOwners gives the writers whose claims the first release recorded, newest first. A driver removes those records after
// it has appended its own claim to the log, so any that remain take precedence over the log.
func (o *Output) firstOwners(ctx context.Context) ([]*gavelv1.Writer, error) {
	if o.inBucket() {
		return nil, nil
	}
	claims, err := o.store.children(ctx, firstOwnersDir, noLimit)
	if err != nil {
		return nil, err
	}
	var numbers []int
	for _, claim := range claims {
		if number, err := strconv.Atoi(claim); err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	var owners []*gavelv1.Writer
	for _, number := range slices.Backward(numbers) {
		name := path.Join(firstOwnersDir, strconv.Itoa(number), "owner.json")
		data, err := o.store.read(ctx, name)
		if errors.Is(err, fs.ErrNotExist) {
			continue // A later owner is removing it.
		} else if err != nil {
			return nil, err
		}
		var owner struct {
			Format              int
			Cluster, Job, Stage string
			RunID               uint64
		}
		if json.Unmarshal(data, &owner) != nil || owner.Format != firstFormat {
			return nil, errDamaged(o.store, name)
		}
		owners = append(owners, &gavelv1.Writer{Cluster: owner.Cluster, Job: owner.Job, RunId: owner.RunID, Stage: owner.Stage})
	}
	return owners, nil
}

func errDamaged(files tree, name string) error {
	return fmt.Errorf("%q is damaged, or is from a newer version of Gavel", files.locate(name))
}

// fenceFirstRelease stops the drivers of the first release. Each of them makes its directory and then checks its claim, so
// the claims must be removed before the directories.
func (o *Output) fenceFirstRelease(ctx context.Context) error {
	if o.inBucket() {
		return nil
	}
	if err := o.store.removeAll(ctx, firstOwnersDir); err != nil {
		return err
	}
	dirs, err := fs.Glob(os.DirFS(o.store.locate("")), firstFenceDirs)
	for _, dir := range dirs {
		err = errors.Join(err, o.store.removeAll(ctx, dir))
	}
	return err
}

func (o *Output) firstListings(ctx context.Context) ([]string, error) {
	if o.inBucket() {
		return nil, nil
	}
	children, err := o.store.children(ctx, firstListingsDir, noLimit)
	var listings []string
	for _, name := range children {
		if strings.HasSuffix(name, ".json") {
			listings = append(listings, path.Join(firstListingsDir, name))
		}
	}
	return listings, err
}
