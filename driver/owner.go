package driver

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/gavel/gavel/internal/durable"
)

// Epochs order the drivers of one job. Two jobs that write to one directory are ordered by their claims: each is
// ownersDir/NUMBER/ownerFile, and the highest number owns the directory.
const (
	ownersDir = PrivateDir + "/owners"
	ownerFile = "owner.json"
)

// owner is a stage of one run.
type owner struct {
	Format  int    `json:"format"`
	Cluster string `json:"cluster"`
	Job     string `json:"job"`
	RunID   uint64 `json:"runId"`
	Stage   string `json:"stage"`
}

type claim struct {
	owner
	number int
}

func (o Output) claimDir(number int) string {
	return filepath.Join(o.Dir, ownersDir, strconv.Itoa(number))
}

// claims gives the current one first.
func (o Output) claims() ([]claim, error) {
	entries, err := os.ReadDir(filepath.Join(o.Dir, ownersDir))
	if err != nil && !absent(err) {
		return nil, err
	}
	var claims []claim
	for _, entry := range entries {
		var c claim
		if c.number, err = strconv.Atoi(entry.Name()); err != nil {
			continue
		}
		path := filepath.Join(o.claimDir(c.number), ownerFile)
		data, err := os.ReadFile(path)
		if absent(err) {
			continue // A later owner is removing it.
		} else if err != nil {
			return nil, err
		}
		if err := json.Unmarshal(data, &c.owner); err != nil || c.Format != fileFormat {
			return nil, fmt.Errorf("%q is damaged, or is from a newer version of Gavel", path)
		}
		claims = append(claims, c)
	}
	slices.SortFunc(claims, func(a, b claim) int { return b.number - a.number })
	return claims, nil
}

// checkClaimable fails if the directory is another job's. A job may follow its own deleted run.
func (o Output) checkClaimable(claims []claim, self owner) error {
	if len(claims) == 0 {
		return nil
	}
	current := claims[0]
	if o.Overwrite || current.Cluster == self.Cluster && current.Job == self.Job && current.Stage == self.Stage {
		return nil
	}
	return o.errOwned(current.owner, self)
}

// checkOwned fails unless the directory is still this run's.
func (o Output) checkOwned(self owner) error {
	claims, err := o.claims()
	switch {
	case err != nil:
		return err
	case len(claims) == 0:
		return fmt.Errorf("%w: %q is gone", ErrOutputMissing, filepath.Join(o.Dir, ownersDir))
	case claims[0].owner != self:
		return o.errOwned(claims[0].owner, self)
	}
	return nil
}

func (o Output) errOwned(current, self owner) error {
	if current.Cluster != self.Cluster {
		return fmt.Errorf("%w: %q belongs to job %q of another Gavel cluster", ErrOccupied, o.Dir, current.Job)
	}
	return fmt.Errorf("%w: %q belongs to stage %q of job %q, run %d", ErrOccupied, o.Dir, current.Stage, current.Job, current.RunID)
}

// claim makes the directory this run's, and then sweeps the former owners' staging, after which they can publish no more.
func (o Output) claim(ctx context.Context, self owner) error {
	for ctx.Err() == nil {
		claims, err := o.claims()
		if err != nil {
			return err
		}
		next := 1
		if len(claims) > 0 {
			current := claims[0]
			if current.owner == self {
				return o.evict(ctx, claims[1:], self)
			}
			if current.Cluster == self.Cluster && current.RunID > self.RunID {
				return o.errOwned(current.owner, self)
			}
			next = current.number + 1
		}
		if err := o.checkClaimable(claims, self); err != nil {
			return err
		}
		if err := o.addClaim(next, self); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// addClaim does nothing if another got the number first: a directory is never renamed onto one that has a file.
func (o Output) addClaim(number int, self owner) error {
	data, err := json.Marshal(self)
	if err != nil {
		return err
	}
	draft := filepath.Join(o.Dir, ownersDir, "draft-"+rand.Text())
	if err := durable.MkdirAll(draft, 0o777); err != nil {
		return err
	}
	if err = durable.WriteFile(filepath.Join(draft, ownerFile), data); err == nil {
		err = syscall.Rename(draft, o.claimDir(number))
	}
	if errors.Is(err, os.ErrExist) {
		err = nil
	}
	return errors.Join(err, os.RemoveAll(draft), durable.Sync(filepath.Dir(draft)))
}

func (o Output) evict(ctx context.Context, former []claim, self owner) error {
	for _, c := range former {
		if c.owner != self {
			if err := stagingOf(o.Dir, c.owner).sweep(ctx); err != nil {
				return err
			}
		}
		if err := os.RemoveAll(o.claimDir(c.number)); err != nil {
			return err
		}
	}
	return nil
}
