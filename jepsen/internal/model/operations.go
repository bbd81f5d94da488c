package model

import (
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
	"google.golang.org/protobuf/proto"

	"github.com/gavel/gavel/internal/protocol"
	"github.com/gavel/gavel/jepsen/internal/history"
)

// dateSlack allows for a client reading its two clocks at different moments.
const dateSlack = 10 * time.Millisecond

// These are the kinds of operation.
type (
	input struct {
		request proto.Message
		// dates bounds the date of the log entry that the call was in, or waited for. No earlier entry's date is past these bounds.
		dates       span
		hostDetails bool
	}
	// attendance is the moment at which AttendJob was sent with this epoch.
	attendance uint64
	// end comes after all replies. A call with an unknown outcome that is ordered after it never took effect.
	end struct{}
)

// Operations prepares the ops of one key. It drops those that can have had no effect and gave no answer.
// With trueClocks, every server had the clients' date throughout. Without it, any log entry may have had any date.
func Operations(ops []history.Op, trueClocks bool) (operations []porcupine.Operation) {
	var last time.Duration
	for _, op := range ops {
		last = max(last, op.End)
	}
	origin := anyDate
	if trueClocks {
		origin = originOf(ops)
	}
	var attendances []porcupine.Operation
	for i, op := range ops {
		if r := op.Call.GetAttendJob(); r != nil && !op.NeverSent {
			attendances = append(attendances, porcupine.Operation{ClientId: op.Client, Input: attendance(r.GetEpoch()), Call: int64(op.Start), Return: int64(op.Start)})
		}
		in := &input{request: protocol.Unwrap(op.Call), dates: anyDate, hostDetails: op.HostDetails}
		operation := porcupine.Operation{ClientId: op.Client, Input: in, Call: int64(op.Start), Metadata: &ops[i]}
		switch {
		case op.Result != nil:
			operation.Output, operation.Return = modelled(protocol.Unwrap(op.Result), op.HostDetails), int64(op.End)
		case op.Writes() && !op.NeverSent:
			operation.Return = int64(last + 3)
		default:
			continue
		}
		if origin != anyDate {
			in.dates = span{origin.from + date(operation.Call), origin.to + date(operation.Return)}
		}
		operations = append(operations, operation)
	}
	separateRows(operations)
	return slices.Concat(operations, attendances, []porcupine.Operation{{Input: end{}, Call: int64(last + 1), Return: int64(last + 2)}})
}

// originOf bounds the date of the run's start. The bounds are wide if the machine's own clock was stepped.
func originOf(ops []history.Op) span {
	origin := span{from: never}
	for _, op := range ops {
		if op.EndUnixNanos == 0 {
			return anyDate
		}
		at := date(op.EndUnixNanos) - date(op.End)
		origin = span{min(origin.from, at-date(dateSlack)), max(origin.to, at+date(dateSlack))}
	}
	return origin
}
