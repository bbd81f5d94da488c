package leases

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
)

func TestOnlyAHangUpWithNoCallAfterItEndsALeaseEarly(t *testing.T) {
	var a *Timer
	attend := func(job string) (hangUp, answer func()) {
		ctx, cancel := context.WithCancel(t.Context())
		t.Cleanup(cancel)
		ended := a.Note(ctx, protocol.NewCall(&gavelv1.AttendJobRequest{Job: job, Epoch: 1}))
		return func() { cancel(); ended() }, ended
	}
	for name, c := range map[string]struct {
		then func(hangUp, answer func())
		gone bool
	}{
		"it hangs up":                 {func(hangUp, _ func()) { hangUp() }, true},
		"it gets an answer":           {func(_, answer func()) { answer() }, false},
		"it attends again":            {func(hangUp, _ func()) { hangUp(); attend("j") }, false},
		"it has already called again": {func(hangUp, _ func()) { attend("j"); hangUp() }, false},
		"it renews": {func(hangUp, _ func()) {
			hangUp()
			a.Note(t.Context(), protocol.NewCall(&gavelv1.RenewJobRequest{Job: "j", Epoch: 1}))
		}, false},
		"another job's driver names its epoch": {func(_, answer func()) {
			answer()
			hangUp, _ := attend("other")
			hangUp()
		}, false},
	} {
		a = NewTimer(nil, minHangUpGrace)
		c.then(attend("j"))
		require.Empty(t, a.pass(minHangUpGrace-1), name)
		require.Equal(t, c.gone, a.pass(1)[leaseHolder{"j", 1}], name)
		require.Empty(t, a.hungUp, name)
	}
}
