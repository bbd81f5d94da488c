package fsm_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/reflect/protoreflect"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/protocol"
)

// loggable collects the fields and enum values that a message can hold, apart from reads, which never reach the log.
// It does not look within a field that has a level.
func loggable(message protoreflect.MessageDescriptor, into map[protoreflect.FullName]bool) {
	for i := range message.Fields().Len() {
		field, call := message.Fields().Get(i), &gavelv1.Call{}
		if message == call.ProtoReflect().Descriptor() {
			if call.ProtoReflect().Mutable(field); fsm.IsRead(call) {
				continue
			}
		}
		if into[field.FullName()] = true; fsm.Built().Since[field.FullName()] != 0 {
			continue
		} else if field.Message() != nil {
			loggable(field.Message(), into)
		} else if enum := field.Enum(); enum != nil {
			for k := range enum.Values().Len() {
				into[enum.Values().Get(k).FullName()] = true
			}
		}
	}
}

func TestAllThatTheFirstLevelLacksIsGated(t *testing.T) {
	text, err := os.ReadFile("testdata/level1.names")
	require.NoError(t, err)
	names, built := map[protoreflect.FullName]bool{}, fsm.Built()
	loggable((&fsm.Entry{}).ProtoReflect().Descriptor(), names)
	for _, name := range strings.Fields(string(text)) {
		require.Contains(t, names, protoreflect.FullName(name))
		delete(names, protoreflect.FullName(name))
	}
	for name := range names {
		if level := built.Since[name]; level < 2 || level > built.Level {
			t.Errorf("%s would stop older servers: give it a new level in Built", name)
		}
	}
}

func TestNeedsFindsNestedFieldsAndEnumValues(t *testing.T) {
	next := fsm.Features{Level: 3, Since: map[protoreflect.FullName]uint32{"gavel.v1.Attempt.number": 2, "gavel.v1.REASON_KILLED": 3}}
	for want, request := range map[uint32]*gavelv1.TaskCompletedRequest{
		1: {Attempt: &gavelv1.Attempt{Epoch: 1}, Reason: gavelv1.Reason_REASON_FAILED},
		2: {Attempt: &gavelv1.Attempt{Number: 1}},
		3: {Attempt: &gavelv1.Attempt{Number: 1}, Reason: gavelv1.Reason_REASON_KILLED},
	} {
		level, _ := next.Needs(&fsm.Entry{Calls: []*gavelv1.Call{protocol.NewCall(request)}})
		require.Equal(t, want, level)
	}
}

func TestLevelAndRemovalsOutliveASnapshotAndNeverGoBack(t *testing.T) {
	m := newMachine(t)
	m.apply(&fsm.Entry{Level: fsm.Built().Level + 1, RemovedServers: []string{"s"}})
	m.restart()
	m.apply(&fsm.Entry{Level: 1})
	require.True(t, m.WasRemoved("s"))
	require.ErrorIs(t, fsm.Built().Check(m.State), fsm.ErrNewer)
}
