package check

import (
	"cmp"
	"fmt"
	"slices"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/jepsen/internal/history"
)

// numbersRise demands that no two owners share an epoch or a token, and that a number which was first asked for after another had
// been seen is the higher of the two, whatever their jobs.
func numbersRise(keys []keyOps) history.Finding {
	epochs, tokens := newCounter("epoch"), newCounter("token")
	for _, key := range keys {
		for i := range key.ops {
			noteEpochs(epochs, &key.ops[i])
			noteTokens(tokens, &key.ops[i])
		}
	}
	return history.Finding{
		Check:      "epochs and tokens only rise",
		Summary:    fmt.Sprintf("%d epochs and %d tokens", len(epochs.seen), len(tokens.seen)),
		Violations: append(epochs.violations(), tokens.violations()...),
	}
}

func noteEpochs(epochs *counter, op *history.Op) {
	if r, reply := op.Call.GetAcquireJob(), op.Result.GetAcquireJob(); r != nil && mayApply(op) && (reply == nil || reply.GetAcquired()) {
		epochs.ask(issue{owner{key: op.Key, name: r.GetDriver()}, reply.GetEpoch()}, op)
	}
	if r := op.Result.GetAcquireJob(); r != nil {
		epochs.see(issue{owner{key: op.Key, name: r.GetDriver()}, r.GetEpoch()}, op)
	} else if r := op.Result.GetGetJob(); r != nil {
		epochs.see(issue{owner{key: op.Key, name: r.GetDriver()}, r.GetEpoch()}, op)
	}
}

func noteTokens(tokens *counter, op *history.Op) {
	request, _ := protocol.Unwrap(op.Call).(interface{ GetStage() string })
	holder := func(partition int32, a *gavelv1.Attempt) owner {
		return owner{op.Key, request.GetStage(), partition, a.GetEpoch(), a.GetStageAttempt(), a.GetNumber()}
	}
	if r, asks := request.(interface {
		GetPartition() int32
		GetAttempt() *gavelv1.Attempt
		GetHostGeneration() uint64
	}); asks && mayApply(op) {
		if op.Result == nil {
			tokens.ask(issue{owner: holder(r.GetPartition(), r.GetAttempt())}, op)
		} else if slot := grantIn(op); slot != nil {
			tokens.ask(issue{holder(r.GetPartition(), r.GetAttempt()), slot.GetFencingToken()}, op)
		}
	}
	for _, slot := range history.Slots(protocol.Unwrap(op.Result)) {
		if slot.GetAttempt() != nil {
			tokens.see(issue{holder(slot.GetPartition(), slot.GetAttempt()), slot.GetFencingToken()}, op)
		}
	}
}

// grantIn returns the slot that a reply granted, or nil.
func grantIn(op *history.Op) *gavelv1.Slot {
	if r, ok := protocol.Unwrap(op.Result).(interface {
		GetVerdict() gavelv1.Verdict
		GetSlot() *gavelv1.Slot
	}); ok && r.GetVerdict() == gavelv1.Verdict_VERDICT_GRANTED {
		return r.GetSlot()
	}
	return nil
}

// owner is a driver by its name, or an attempt by its stage's name and the rest.
type owner struct {
	key, name            string
	partition            int32
	epoch                uint64
	stageAttempt, number int32
}

type issue struct {
	owner owner
	// number is zero for a call with an unknown outcome, which can have drawn any.
	number uint64
}

// counter is what a history shows of one cluster-wide sequence.
type counter struct {
	noun string
	// asked has the first call to start that can have drawn a number, and seen the first reply that showed it.
	asked, seen map[issue]*history.Op
}

func newCounter(noun string) *counter {
	return &counter{noun: noun, asked: map[issue]*history.Op{}, seen: map[issue]*history.Op{}}
}

func (c *counter) ask(i issue, op *history.Op) {
	if first := c.asked[i]; first == nil || op.Start < first.Start {
		c.asked[i] = op
	}
}

func (c *counter) see(i issue, op *history.Op) {
	if first := c.seen[i]; first == nil || op.End < first.End {
		c.seen[i] = op
	}
}

func (c *counter) violations() (violations []string) {
	type shown struct {
		issue
		op *history.Op
	}
	var all []shown
	for i, op := range c.seen {
		all = append(all, shown{i, op})
	}
	slices.SortFunc(all, func(a, b shown) int { return cmp.Or(cmp.Compare(b.number, a.number), cmp.Compare(a.op.End, b.op.End)) })
	var higher shown // Of all higher numbers, the one seen first.
	for i, s := range all {
		asked := c.asked[s.issue]
		if blind := c.asked[issue{owner: s.owner}]; asked == nil || blind != nil && blind.Start < asked.Start {
			asked = blind
		}
		name := fmt.Sprintf("%s %d of %s", c.noun, s.number, s.op.Key)
		switch {
		case i > 0 && all[i-1].number == s.number:
			violations = append(violations, fmt.Sprintf("%s was given twice: %v, and before in %s: %v", name, s.op, all[i-1].op.Key, all[i-1].op))
		case asked == nil || asked.Start > s.op.End:
			violations = append(violations, fmt.Sprintf("%s was seen before any call can have drawn it: %v", name, s.op))
		case higher.op != nil && higher.op.End < asked.Start:
			violations = append(violations, fmt.Sprintf("%s came after %d of %s: %v, and then %v", name, higher.number, higher.op.Key, higher.op, asked))
		}
		if higher.op == nil || s.op.End < higher.op.End {
			higher = s
		}
	}
	slices.Reverse(violations)
	return violations
}
