package check

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
	"golang.org/x/sync/errgroup"

	"github.com/gavel/gavel/jepsen/internal/history"
	"github.com/gavel/gavel/jepsen/internal/model"
)

// explainTimeout is for searching one bad key again, for the picture and the op at fault.
const explainTimeout = 10 * time.Second

// linearizable looks, for each key, for an order of its ops that respects real time and that the model accepts.
func linearizable(ctx context.Context, keys []keyOps, timeout time.Duration) history.Finding {
	limited := ctx
	if timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	results := make([]porcupine.CheckResult, len(keys))
	var searches errgroup.Group
	searches.SetLimit(runtime.GOMAXPROCS(0))
	for i, key := range keys {
		searches.Go(func() error {
			results[i] = search(limited, key)
			return nil
		})
	}
	_ = searches.Wait() // None fails.

	finding := history.Finding{Check: "linearizability"}
	var answered, unknown int
	var undecided []string
	for i, key := range keys {
		for _, op := range key.ops {
			if op.Result != nil {
				answered++
			} else if mayApply(&op) {
				unknown++
			}
		}
		switch results[i] {
		case porcupine.Unknown:
			undecided = append(undecided, key.name)
		case porcupine.Illegal:
			finding.Violations = append(finding.Violations, key.name+": "+explain(ctx, key, &finding))
		}
	}
	if len(undecided) > 0 {
		finding.Violations = slices.Insert(finding.Violations, 0,
			fmt.Sprintf("the checker ran out of time with %d keys undecided, the first being %s", len(undecided), undecided[0]))
	}
	finding.Summary = fmt.Sprintf("%d replies and %d writes with an unknown outcome, in %d keys", answered, unknown, len(keys))
	return finding
}

func search(ctx context.Context, key keyOps) porcupine.CheckResult {
	if ctx.Err() != nil {
		return porcupine.Unknown
	}
	// Porcupine takes no context. It soon gives up on a model that accepts no step.
	m := model.New()
	step := m.StepContext
	m.StepContext = func(_ context.Context, state, input, output any) (bool, any) { return step(ctx, state, input, output) }
	switch {
	case porcupine.CheckOperations(m, model.Operations(key.ops, key.trueClocks)):
		return porcupine.Ok
	case ctx.Err() != nil:
		return porcupine.Unknown
	default:
		return porcupine.Illegal
	}
}

// explain names the first reply that the longest order leaves out. It draws the finding's picture if there is none.
func explain(ctx context.Context, key keyOps, finding *history.Finding) string {
	if len(finding.Violations) >= maxViolations || ctx.Err() != nil {
		return "no order of the calls gives their replies"
	}
	_, info := porcupine.CheckOperationsVerbose(model.New(), model.Operations(key.ops, key.trueClocks), explainTimeout)
	if finding.Picture == nil {
		var page bytes.Buffer
		_ = porcupine.Visualize(model.New(), info, &page) // A buffer takes every write.
		finding.Picture = page.Bytes()
	}
	var stuck *history.Op
	for _, order := range append(info.PartialLinearizationsOperations()[0], nil) {
		if op := firstLeftOut(key, order); op != nil && (stuck == nil || op.End > stuck.End) {
			stuck = op
		}
	}
	return fmt.Sprint("no order of the calls explains ", stuck)
}

func firstLeftOut(key keyOps, order []porcupine.Operation) (first *history.Op) {
	ordered := map[any]bool{}
	for _, operation := range order {
		ordered[operation.Metadata] = true
	}
	for i := range key.ops {
		if op := &key.ops[i]; op.Result != nil && !ordered[op] && (first == nil || op.End < first.End) {
			first = op
		}
	}
	return first
}
