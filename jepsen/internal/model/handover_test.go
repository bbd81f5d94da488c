package model_test

import "testing"

const (
	// In these, h drains from second 2, and has one output.
	holdsOutput = `
		start_stage epoch:1 stage:"m" partitions:1 shuffle:true -> state:STAGE_STATE_OPEN
		commit stage:"m" @1.0.0 host:"h" -> verdict:VERDICT_GRANTED slot{committed:true @1.0.0 fencing_token:7 host:"h"}`
	drains = `
		decommission_host host:"h" timeout{seconds:-1} -> host{DRAINING FOR_GOOD waiting_for{}}`
	withShortGrace = `
		acquire_job driver:"d" ttl{seconds:9999} settings{drain_grace{seconds:2 nanos:500000000}} -> acquired:true epoch:1 run_id:1 driver:"d"`
	withShortLease = `
		acquire_job driver:"d" ttl{seconds:1} -> acquired:true epoch:1 run_id:1 driver:"d"`
	driverLeaves = `
		release_job epoch:1 ->`
	list = `
		list_hosts`

	waitsForNobody = `hosts{DRAINING FOR_GOOD}`
	waitsUntil305  = `hosts{DRAINING FOR_GOOD waiting_for{outputs:1 grace_deadline T305}}`
	waitsUntil306  = `hosts{DRAINING FOR_GOOD waiting_for{outputs:1 grace_deadline T306}}`
	waitsUntil7    = `hosts{DRAINING FOR_GOOD waiting_for{outputs:1 grace_deadline{seconds:7 nanos:500000000}}}`
	waitsForDriver = `hosts{DRAINING FOR_GOOD waiting_for{outputs:1}}`
	hasLapsed      = `
		get_job -> epoch:1 run_id:1 driver:"d" lease:LEASE_STATE_LAPSED stages:1 open_stages:1 partitions:1 committed:1`
)

func TestGrace(t *testing.T) {
	const inGrace, inShortGrace = draining + holdsOutput + driverLeaves, withShortGrace + drains + holdsOutput + driverLeaves
	const lapsed = withShortLease + drains + holdsOutput + hasLapsed
	requireOnlyRightReplies(t, true, map[string]lastReply{
		"outputs hold the drain after a release": {inGrace + list, waitsUntil305, waitsForNobody},
		"and after a lapse":                      {lapsed + list, waitsUntil305, waitsForNobody},
		"it starts no later than the reply":      {lapsed + list, waitsUntil306, `hosts{DRAINING FOR_GOOD waiting_for{outputs:1 grace_deadline T307}}`},
		"a second release does not extend it":    {inGrace + driverLeaves + list, waitsUntil305, waitsUntil306},
		"its deadline never moves":               {lapsed + list + " -> " + waitsUntil305 + list, waitsUntil305, waitsUntil306},
		"it lasts for the job's setting":         {inShortGrace + list + " -> " + waitsUntil7 + list, waitsUntil7, waitsForNobody},
		"and no longer":                          {inShortGrace + driverLeaves + driverLeaves + list, waitsForNobody, waitsUntil7},
		"a new driver ends it":                   {inGrace + takeover + list, waitsForDriver, waitsUntil305},
		"a job with no output holds nothing": {draining + driverLeaves + list, waitsForNobody,
			`hosts{DRAINING FOR_GOOD waiting_for{grace_deadline T303}}`},
		"outputs that were given up hold nothing": {releasedHost + holdsOutput + driverLeaves + list, waitsForNobody,
			`hosts{DRAINING FOR_GOOD waiting_for{released:true outputs:1 grace_deadline T306}}`},
	})
}

func TestNarrowLists(t *testing.T) {
	requireOnlyRightReplies(t, true, map[string]lastReply{
		"a host that is not named is left out": {draining + list + ` hosts:"other"`, ``, `hosts{DRAINING FOR_GOOD waiting_for{}}`},
		"a name is compared without case":      {draining + list + ` hosts:"H."`, `hosts{DRAINING FOR_GOOD waiting_for{}}`, ``},
		"with no job, no wait is its own":      {draining + list + ` own_wait_only:true`, waitsForNobody, `hosts{DRAINING FOR_GOOD waiting_for{}}`},
		"a job sees only its own wait": {draining + list + ` job:"j" own_wait_only:true`, `hosts{JOBS_VIEW FOR_GOOD waiting_for{}}`,
			`hosts{JOBS_VIEW FOR_GOOD waiting_for{} waiting_for{}}`},
	})
}

func TestMoves(t *testing.T) {
	const (
		move = `
		move_output stage:"m" original{epoch:1} @1.0.1 host:"g"`
		original   = `slot{committed:true @1.0.0 fencing_token:7 host:"h"}`
		copied     = `slot{committed:true @1.0.1 fencing_token:8 host:"g"}`
		granted    = `verdict:VERDICT_GRANTED ` + copied
		moved      = shuffled + move + " -> " + granted
		hostLeaves = `
		decommission_host host:"h" timeout{} -> host{GONE deadline T5 notices{source:"operator" started_at T5 deadline T5}}`
		failed = `verdict:VERDICT_FAILED slot{}`
	)
	requireOnlyRightReplies(t, false, map[string]lastReply{
		"a repeat is granted, also after a takeover": {moved + takeover + move, granted, `verdict:VERDICT_FENCED`},
		"a deposed driver moves nothing":             {shuffled + takeover + move, `verdict:VERDICT_FENCED`, granted},
		"an output that has gone stays gone":         {shuffled + hostLeaves + move, failed, granted},
		"only the winner is moved": {shuffled + `
			move_output stage:"m" original{epoch:1 number:2} @1.0.1 host:"g"`, `verdict:VERDICT_OTHER_WON ` + original, granted},
		"only a shuffle's output is moved": {shuffled + `
			move_output stage:"s" original{epoch:1} @1.0.1`, `!STAGE_NOT_SHUFFLE`, failed},
		"the copy outlasts the old host": {moved + hostLeaves + `
			commit stage:"m" @1.0.2`, `verdict:VERDICT_OTHER_WON ` + copied, `verdict:VERDICT_GRANTED slot{committed:true @1.0.2 fencing_token:9}`},
		"the original never wins again": {moved + `
			discard_output epoch:1 stage:"m" @1.0.1 -> slot{}
			commit stage:"m" @1.0.0`, failed, `verdict:VERDICT_GRANTED slot{committed:true @1.0.0 fencing_token:9}`},
	})
}
