package simulation

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/cluster/internal/simulation/disk"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

// checker holds Raft's invariants. It sees only disks, messages and statuses, and shares no code with the guards.
type checker struct {
	// A disk or the network may hold its own lock when it takes this one, so the checker reads no disk while it holds it.
	mu         sync.Mutex
	violations []error
	counts     Counts

	// disks has every disk that was ever used. A wiped one still counts as a copy, since its loss was an injected fault and no error
	// of Raft's.
	disks   []*disk.Disk
	diskAt  map[netip.Addr]*disk.Disk
	entries map[place]*entry
	// changes are the entries that name members, on any branch of the log.
	changes []*entry
	// committed is the last entry known to be committed, and committedIn the term of the server that showed it.
	committed   *entry
	committedIn uint64
	leaders     map[uint64]string
	terms       map[string]uint64
	votes       map[voterInTerm]string
}

type place struct{ index, term uint64 }

// entry is what was first written at a place. Through previous, it is a whole log.
type entry struct {
	place
	kind     raft.LogType
	data     []byte
	previous *entry
	// members is the last change of members up to here.
	members *entry
}

type voterInTerm struct {
	voter string
	term  uint64
}

func newChecker() *checker {
	return &checker{
		counts: Counts{}, terms: map[string]uint64{}, diskAt: map[netip.Addr]*disk.Disk{}, entries: map[place]*entry{}, leaders: map[uint64]string{}, votes: map[voterInTerm]string{},
	}
}

func (c *checker) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

func (c *checker) failf(format string, args ...any) {
	c.locked(func() { c.require(false, format, args...) })
}

// require needs the lock.
func (c *checker) require(holds bool, format string, args ...any) {
	if !holds {
		c.violations = append(c.violations, fmt.Errorf("%s, at %s in the log", fmt.Sprintf(format, args...), time.Now().Format(logTime)))
	}
}

func (c *checker) err() (err error) {
	c.locked(func() { err = errors.Join(c.violations[:min(3, len(c.violations))]...) })
	return err
}

func (c *checker) count(names ...string) {
	for _, name := range names {
		c.locked(func() { c.counts[name]++ })
	}
}

func (c *checker) newDisk(ip netip.Addr) *disk.Disk {
	d := disk.New()
	d.OnWrite = func(contents disk.Contents, written []*raft.Log) {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, log := range written {
			c.checkEntry(contents, log)
		}
		if written == nil {
			c.checkSnapshot(contents)
		}
	}
	c.locked(func() { c.disks, c.diskAt[ip] = append(c.disks, d), d })
	return d
}

func idIn(contents disk.Contents) string {
	identity := &storedv1.Identity{}
	if stored := contents.Values["GavelIdentity"]; len(stored) > 0 {
		_ = proto.Unmarshal(stored[1:], identity) // After the format's byte.
	}
	return identity.GetId()
}

func (c *checker) idOn(d *disk.Disk) string {
	_, synced := d.Contents()
	return idIn(synced)
}

// entryAt is nil unless the log has the index, or the snapshot ends at it.
func (c *checker) entryAt(contents disk.Contents, index uint64) *entry {
	if snapshot := contents.Newest(); index == snapshot.Index {
		return c.entries[place{index, snapshot.Term}]
	} else if log, found := contents.Log.Get(index); found {
		return c.entries[place{index, log.Term}]
	}
	return nil
}

// end is the last entry of the log, or of the snapshot if that is later.
func (c *checker) end(contents disk.Contents) *entry {
	last, _, _ := contents.Log.Max()
	return c.entryAt(contents, max(last, contents.Newest().Index))
}

// includes tells whether another entry is in this one's log.
func (e *entry) includes(other *entry) bool {
	for e != nil && other != nil && e.index > other.index {
		e = e.previous
	}
	return other == nil || e == other
}

// servers gives ids in order, with a mark on those that have no vote. A nil entry has none.
func (e *entry) servers() (all, voters []string) {
	if e == nil {
		return nil, nil
	}
	return serversOf(raft.DecodeConfiguration(e.members.data))
}

func serversOf(configuration raft.Configuration) (all, voters []string) {
	for _, server := range configuration.Servers {
		if all = append(all, describeMember(string(server.ID), server.Suffrage == raft.Voter)); server.Suffrage == raft.Voter {
			voters = append(voters, string(server.ID))
		}
	}
	slices.Sort(all)
	return all, voters
}

func describeMember(id string, voter bool) string {
	if voter {
		return id
	}
	return id + "(no vote)"
}

// checkEntry is log matching: all that is ever written at one index and term is equal, and follows the same entry.
func (c *checker) checkEntry(contents disk.Contents, log *raft.Log) {
	id, at := idIn(contents), place{log.Index, log.Term}
	previous, known := c.entryAt(contents, log.Index-1), c.entries[at]
	switch {
	case log.Index > 1 && previous == nil:
		c.require(false, "log matching: %s has written %v after a gap", id, at)
	case known == nil || log.Index == 1 && len(c.entries) == 1 && !bytes.Equal(known.data, log.Data): // A founding may be cut short.
		e := &entry{place: at, kind: log.Type, data: log.Data, previous: previous}
		if c.entries[at] = e; log.Type == raft.LogConfiguration {
			e.members, c.changes = e, append(c.changes, e)
			c.counts[Changes]++
		} else if e.members = previous.members; log.Type == raft.LogNoop {
			c.checkElection(id, e)
		}
	default:
		c.require(known.kind == log.Type && bytes.Equal(known.data, log.Data) && known.previous == previous, "log matching: %s has written another %v than was written before", id, at)
	}
}

// checkElection takes the first entry of a term, which its leader stores before any other server.
func (c *checker) checkElection(leader string, first *entry) {
	c.counts[Elections]++
	term := first.term
	c.require(c.leaders[term] == "", "one leader in a term: %s and %s have both led in term %d", c.leaders[term], leader, term)
	c.leaders[term] = leader
	c.noteVote(leader, term, leader)
	_, voters := first.servers()
	votes := slices.DeleteFunc(slices.Clone(voters), func(id string) bool { return c.votes[voterInTerm{id, term}] != leader })
	c.require(2*len(votes) > len(voters), "a majority elects: %s leads in term %d with %d votes of %d", leader, term, len(votes), len(voters))
	c.require(term <= c.committedIn || first.includes(c.committed), "nothing committed is lost: %s leads in term %d without a committed entry", leader, term)
}

func (c *checker) checkSnapshot(contents disk.Contents) {
	for _, snapshot := range contents.Snapshots {
		last := c.entries[place{snapshot.Index, snapshot.Term}]
		named, _ := serversOf(snapshot.Configuration)
		want, _ := last.servers()
		c.require(slices.Equal(named, want), "members agree with the log: the snapshot of %s at %d names %v, and the log up to it %v", idIn(contents), snapshot.Index, named, want)
		c.require(last.includes(c.committed) || c.committed.includes(last), "nothing committed is lost: %s has a snapshot at %d of another history", idIn(contents), snapshot.Index)
	}
}

// checkServer compares what a server has in memory with its disk. The two may differ while it writes or
// installs a snapshot, and after a write has failed.
func (c *checker) checkServer(status *gavelv1.GetStatusResponse, settled bool, d *disk.Disk) {
	visible, synced := d.Contents()
	c.mu.Lock()
	defer c.mu.Unlock()
	id := status.GetId()
	if index := status.GetAppliedIndex(); index > synced.Newest().Index {
		applied := c.entryAt(synced, index)
		c.require(applied != nil, "nothing committed is lost: %s has applied entry %d, which is not synced on its disk", id, index)
		if applied != nil && applied.includes(c.committed) && applied != c.committed {
			c.counts[Commits] += int(applied.index - cmp.Or(c.committed, &entry{}).index)
			c.committed, c.committedIn = applied, status.GetTerm()
		}
		c.require(c.committed.includes(applied), "nothing committed is lost: %s has applied another entry %d than was committed", id, index)
	}
	if leader := c.leaders[status.GetTerm()]; status.GetRole() == gavelv1.Role_ROLE_LEADER {
		c.require(leader == "" || leader == id, "one leader in a term: %s and %s have both led in term %d", leader, id, status.GetTerm())
	}
	if !settled || status.GetRole() == gavelv1.Role_ROLE_JOINING || visible.Newest().Index > status.GetAppliedIndex() {
		return
	}
	c.counts[Comparisons]++
	c.require(status.GetTerm() >= c.terms[id], "terms only rise: %s is in term %d, after term %d", id, status.GetTerm(), c.terms[id])
	c.terms[id] = status.GetTerm()
	var believed []string
	for _, member := range status.GetMembers() {
		believed = append(believed, describeMember(member.GetId(), member.GetVoter()))
	}
	end, snapshot := c.end(visible), visible.Newest()
	want, _ := end.servers()
	c.require(slices.Equal(believed, want), "members agree with the log: %s counts %v, and its log says %v", id, strings.Join(believed, " "), strings.Join(want, " "))
	c.require(end.includes(c.entryAt(visible, snapshot.Index)), "log matching: the log of %s does not follow from its snapshot at %d", id, snapshot.Index)
	visible.Log.Descend(snapshot.Index, func(index uint64, log *raft.Log) bool {
		c.require(end.includes(c.entries[place{index, log.Term}]), "log matching: %s keeps entry %d, which its snapshot has overruled", id, index)
		return false // Those before it are of the same history.
	})
}

func (c *checker) committedIndex() (index uint64) {
	c.locked(func() { index = cmp.Or(c.committed, &entry{}).index })
	return index
}

// holders gives the servers whose disks would have an entry after a loss of power.
func (c *checker) holders(of func() *entry) (ids []string, held *entry) {
	var all []disk.Contents
	for _, d := range c.disks {
		_, synced := d.Contents()
		all = append(all, synced)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if held = of(); held != nil {
		for _, contents := range all {
			if contents.Newest().Index >= held.index || c.entryAt(contents, held.index) == held {
				ids = append(ids, idIn(contents))
			}
		}
	}
	return ids, held
}

// checkCommittedIsOnAMajority accepts a majority of any set of voters under which the entry may have been committed: those just
// before it, or those of a change from there on.
func (c *checker) checkCommittedIsOnAMajority() {
	holders, committed := c.holders(func() *entry { return c.committed })
	if committed == nil {
		return
	}
	isHeld := func(under *entry) bool {
		_, voters := under.servers()
		return 2*len(slices.DeleteFunc(slices.Clone(voters), func(id string) bool { return !slices.Contains(holders, id) })) > len(voters)
	}
	c.locked(func() {
		held := isHeld(committed.previous) || slices.ContainsFunc(c.changes, func(change *entry) bool { return change.includes(committed) && isHeld(change) })
		c.require(held, "nothing committed is lost: entry %d is synced only on %v", committed.index, holders)
	})
}

// votersAreSettled tells whether the last change of members is committed, names exactly count voters, and has reached them all.
func (c *checker) votersAreSettled(count int) bool {
	holders, change := c.holders(func() *entry {
		if len(c.changes) == 0 || !c.committed.includes(c.changes[len(c.changes)-1]) {
			return nil
		}
		return c.changes[len(c.changes)-1]
	})
	all, voters := change.servers()
	return len(all) == count && len(voters) == count && !slices.ContainsFunc(voters, func(id string) bool { return !slices.Contains(holders, id) })
}
