package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/gavel/gavel/cluster/internal/consensus"
	"github.com/gavel/gavel/fsm"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

// LastEntry is where a replay has ended.
type LastEntry struct {
	Term, Index uint64
	Date        time.Time
}

// Replay gives the state after every entry that the directory has, committed or not.
func (d *Dir) Replay() (*fsm.State, LastEntry, error) {
	newest, err := newestOf(d)
	last, state := LastEntry{Term: newest.Term, Index: newest.Index}, &fsm.State{}
	if err != nil {
		return nil, last, err
	} else if newest.Index > 0 {
		if state, last.Date, err = d.readSnapshot(newest.ID); err != nil {
			return nil, last, unusable(filepath.Join(snapshotsDir, newest.ID), err)
		}
	}
	overruled, err := consensus.Overruled(d, newest)
	if err == nil && !overruled {
		err = eachEntry(d, newest.Index, func(entry *raft.Log) (err error) {
			if last.Term, last.Index = entry.Term, entry.Index; entry.Type == raft.LogCommand {
				last.Date = time.Unix(0, fsm.EntryDate(entry.Data))
				_, err = state.Apply(entry.Data)
			}
			return err
		})
	}
	if err := cmp.Or(err, fsm.Built().Check(state)); err != nil {
		return nil, last, unusable(databaseFile, err)
	} else if d.Identity.GetClusterId() == "" || last.Date.IsZero() {
		return nil, last, errors.New("it holds none of a cluster's decisions: recover another server, or restore a snapshot")
	}
	return state, last, nil
}

func (d *Dir) readSnapshot(id string) (_ *fsm.State, written time.Time, _ error) {
	var term, index, unixMillis int64
	_, _ = fmt.Sscanf(id, "%d-%d-%d", &term, &index, &unixMillis) // Raft's name for it. The date is only for people.
	_, content, err := d.Open(id)
	if err != nil {
		return nil, written, fmt.Errorf("it is damaged: %w", err)
	}
	defer content.Close()
	state, err := fsm.Restore(content)
	return state, time.UnixMilli(unixMillis), err
}

// Rebuild turns the directory into a new cluster of one that holds the given state. It can be cut short at any point: no server
// starts here until the last step.
func (d *Dir) Rebuild(state *fsm.State, after LastEntry, clusterID string) error {
	d.Identity.Rebuilding = true
	if err := d.SaveIdentity(); err != nil {
		return err
	} else if err := consensus.Rebootstrap(d, d.Identity.GetId(), after.Index, after.Term, state.Snapshot().Save); err != nil {
		return err
	}
	former := d.Identity.GetFormerAddresses()
	for _, peer := range d.Identity.GetPeers() {
		former = append(former, peer.GetApiAddress())
	}
	d.Identity = &storedv1.Identity{Id: d.Identity.GetId(), Boot: d.Identity.GetBoot(), ClusterId: clusterID, Unproven: true, FormerAddresses: former}
	return d.SaveIdentity()
}
