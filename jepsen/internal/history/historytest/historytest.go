// Package historytest makes small histories for tests of the checks.
package historytest

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/jepsen/internal/history"
)

var (
	opLine    = regexp.MustCompile(`^(&?) *(?:(\S+): )?(\w+)(.*?) ->(.*)$`)
	attemptAs = regexp.MustCompile(`@(\d+)\.(\d+)\.(\d+)`)
)

// Ops reads a script with one op on each line:
//
//	[&] [KEY: ]METHOD REQUEST -> REPLY
//
// The request and the reply are protobuf text, in which @1.2.3 is an attempt. The reply may also be an error's reason after
// "!", or "unknown", or "never sent". Each op starts after the one before has ended, unless & puts it at the same time.
func Ops(t testing.TB, script string) (ops []history.Op) {
	t.Helper()
	var now time.Duration
	for line := range strings.Lines(attemptAs.ReplaceAllString(script, "attempt{epoch:$1 stage_attempt:$2 number:$3}")) {
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		parts := opLine.FindStringSubmatch(line)
		require.NotNil(t, parts, line)
		if parts[1] == "" {
			now += time.Second
		}
		op := history.Op{Key: parts[2], Start: now, End: now + time.Millisecond, Call: &gavelv1.Call{}}
		method, reply := parts[3], strings.TrimSpace(parts[5])
		require.NoError(t, prototext.Unmarshal(fmt.Appendf(nil, "%s{%s}", method, parts[4]), op.Call), line)
		if op.NeverSent = reply == "never sent"; reply != "unknown" && !op.NeverSent {
			if reason, refused := strings.CutPrefix(reply, "!"); refused {
				method, reply = "error", "reason:ERROR_REASON_"+reason
			}
			op.Result = &gavelv1.Result{}
			require.NoError(t, prototext.Unmarshal(fmt.Appendf(nil, "%s{%s}", method, reply), op.Result), line)
		}
		ops = append(ops, op)
	}
	return ops
}
