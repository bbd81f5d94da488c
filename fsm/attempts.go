package fsm

import (
	"cmp"
	"iter"

	"github.com/tidwall/btree"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

type attempt struct {
	epoch                uint64
	stageAttempt, number int32
}

func attemptOf(a *gavelv1.Attempt) attempt {
	return attempt{epoch: a.GetEpoch(), stageAttempt: a.GetStageAttempt(), number: a.GetNumber()}
}

func (a attempt) describe() *gavelv1.Attempt {
	return &gavelv1.Attempt{Epoch: a.epoch, StageAttempt: a.stageAttempt, Number: a.number}
}

func (a attempt) round() round {
	return round{epoch: a.epoch, stageAttempt: a.stageAttempt}
}

// round is one stage attempt under one epoch.
type round struct {
	epoch        uint64
	stageAttempt int32
}

func (r round) before(other round) bool {
	return r.epoch < other.epoch || r.epoch == other.epoch && r.stageAttempt < other.stageAttempt
}

type failure struct {
	partition int32
	attempt   attempt
	// For a shuffle's attempt: where it ran, and whether that host had given notice when the failure was recorded.
	host    string
	planned bool
}

func (f failure) less(other failure) bool {
	return cmp.Or(
		cmp.Compare(f.partition, other.partition),
		cmp.Compare(f.attempt.epoch, other.attempt.epoch),
		cmp.Compare(f.attempt.stageAttempt, other.attempt.stageAttempt),
		cmp.Compare(f.attempt.number, other.attempt.number),
	) < 0
}

// failures is the set of a stage's attempts that may never commit. Most stages have none, and pay for no tree.
type failures struct {
	tree  *btree.BTreeG[failure]
	bytes int64
}

func (f *failures) add(item failure) {
	if f.tree == nil {
		f.tree = btree.NewBTreeGOptions(failure.less, btree.Options{NoLocks: true})
	}
	if !f.has(item.partition, item.attempt) {
		f.tree.Set(item)
		f.bytes += int64(failedAttemptBytes + len(item.host))
	}
}

func (f *failures) find(partition int32, a attempt) (item failure, found bool) {
	if f.tree != nil {
		item, found = f.tree.Get(failure{partition: partition, attempt: a})
	}
	return item, found
}

func (f *failures) has(partition int32, a attempt) bool {
	_, found := f.find(partition, a)
	return found
}

func (f *failures) all() iter.Seq[failure] {
	if f.tree == nil {
		return func(func(failure) bool) {}
	}
	return f.tree.Scan
}

// freeze returns a copy that later changes do not reach.
func (f *failures) freeze() failures {
	if f.tree == nil {
		return failures{}
	}
	return failures{tree: f.tree.Copy()}
}
