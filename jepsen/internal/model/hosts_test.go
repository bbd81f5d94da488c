package model_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/jepsen/internal/history"
	"github.com/gavel/gavel/jepsen/internal/history/historytest"
	"github.com/gavel/gavel/jepsen/internal/model"
)

// In these scripts, op n runs at second n, and T5 is the date of second 5. The rest are abbreviations.
var (
	dateAs    = regexp.MustCompile(` T(\d+)`)
	shorthand = strings.NewReplacer(
		"ACTIVE", `host:"h" state:HOST_STATE_ACTIVE generation:1`,
		"DRAINING", `host:"h" state:HOST_STATE_DECOMMISSIONING generation:1 drain_id:4 exclusions{cause:EXCLUSION_CAUSE_DECOMMISSIONING}`,
		"JOBS_VIEW", `host:"h" state:HOST_STATE_DECOMMISSIONING generation:1 drain_id:4 exclusions{cause:EXCLUSION_CAUSE_DECOMMISSIONING deadline T3602}`,
		"GONE", `host:"h" state:HOST_STATE_DECOMMISSIONED generation:2 exclusions{cause:EXCLUSION_CAUSE_GONE}`,
		"FOR_GOOD", `notices{source:"operator" started_at T2}`,
		"UNTIL_31", `deadline T31 notices{source:"operator" started_at T1 deadline T31}`,
		"FOR_ALL", `cause:EXCLUSION_CAUSE_OPERATOR`,
		"FOR_JOB", `cause:EXCLUSION_CAUSE_JOB job:"j"`,
	)
)

const (
	draining = acquired + `
		decommission_host host:"h" timeout{seconds:-1} -> host{DRAINING FOR_GOOD waiting_for{}}`
	releasedHost = draining + `
		release_host job:"j" epoch:1 host:"h" -> host{JOBS_VIEW FOR_GOOD}`
	noticed = `
		decommission_host host:"h" timeout{seconds:30} -> host{DRAINING UNTIL_31}`
	excludedForJob = acquired + `
		exclude_host host:"h" job:"j" -> host{ACTIVE exclusions{FOR_JOB deadline T3602}}`
)

// lastReply is a script whose last line lacks its reply.
type lastReply struct{ script, right, wrong string }

func requireOnlyRightReplies(t *testing.T, trueClocks bool, cases map[string]lastReply) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			for reply, want := range map[string]bool{c.right: true, c.wrong: false} {
				ops := detailed(historytest.Ops(t, dateAs.ReplaceAllString(shorthand.Replace(c.script+" -> "+reply), "{seconds:$1}")))
				require.Equal(t, want, porcupine.CheckOperations(model.New(), model.Operations(ops, trueClocks)), reply)
			}
		})
	}
}

func detailed(ops []history.Op) []history.Op {
	for i := range ops {
		ops[i].HostDetails, ops[i].EndUnixNanos = true, int64(ops[i].End)
	}
	return ops
}

func TestBlacklist(t *testing.T) {
	requireOnlyRightReplies(t, true, map[string]lastReply{
		"an exclusion for all stays": {`
			exclude_host host:"h" -> host{ACTIVE exclusions{FOR_ALL}}
			list_hosts`, `hosts{ACTIVE exclusions{FOR_ALL}}`, ``},
		"an executor's leaves the host schedulable": {`
			exclude_host host:"h" executor:"e"`, `host{ACTIVE schedulable:true exclusions{FOR_ALL executor:"e"}}`, `host{ACTIVE exclusions{FOR_ALL executor:"e"}}`},
		"a job's own holds back no other": {excludedForJob + `
			list_hosts`, `hosts{ACTIVE schedulable:true exclusions{FOR_JOB deadline T3602}}`, `hosts{ACTIVE exclusions{FOR_JOB deadline T3602}}`},
		"a job's own outlives a takeover": {excludedForJob + takeover + `
			list_hosts job:"j"`, `hosts{ACTIVE exclusions{FOR_JOB deadline T3602}}`, ``},
		"a job's own is never extended": {excludedForJob + `
			exclude_host host:"h" job:"j" timeout{seconds:-1}`, `host{ACTIVE exclusions{FOR_JOB deadline T3602}}`, `host{ACTIVE exclusions{FOR_JOB}}`},
		"a job's own ends with it": {excludedForJob + `
			finish_job epoch:1 outcome:OUTCOME_FAILED -> outcome:OUTCOME_FAILED
			list_hosts`, ``, `hosts{ACTIVE schedulable:true exclusions{FOR_JOB deadline T3602}}`},
		"lifting one leaves the others": {excludedForJob + `
			include_host host:"h"`, `host{ACTIVE schedulable:true exclusions{FOR_JOB deadline T3602}}`, `host{ACTIVE schedulable:true}`},
		"a deposed driver lifts none": {excludedForJob + takeover + `
			include_host host:"h" job:"j" epoch:1`, `!FENCED`, `host{ACTIVE schedulable:true}`},
		"a new timeout counts from the start": {`
			exclude_host host:"h" timeout{seconds:5} -> host{ACTIVE exclusions{FOR_ALL deadline T6}}
			exclude_host host:"h" timeout{seconds:9}`, `host{ACTIVE exclusions{FOR_ALL deadline T10}}`, `host{ACTIVE exclusions{FOR_ALL deadline T11}}`},
		"a drain keeps the job's tasks away": {draining + `
			list_hosts job:"j"`, `hosts{JOBS_VIEW FOR_GOOD waiting_for{}}`,
			`hosts{host:"h" state:HOST_STATE_DECOMMISSIONING generation:1 drain_id:4 schedulable:true FOR_GOOD waiting_for{}}`},
	})
}

func TestReleases(t *testing.T) {
	requireOnlyRightReplies(t, false, map[string]lastReply{
		"a release stays": {releasedHost + `
			list_hosts`, `hosts{DRAINING FOR_GOOD}`, `hosts{DRAINING FOR_GOOD waiting_for{}}`},
		"the drain goes on for the other job": {releasedHost + `
			list_hosts`, `hosts{DRAINING FOR_GOOD}`, `hosts{GONE FOR_GOOD}`},
		"a new driver must release again": {releasedHost + takeover + `
			list_hosts`, `hosts{DRAINING FOR_GOOD waiting_for{}}`, `hosts{DRAINING FOR_GOOD}`},
		"a deposed driver releases nothing": {draining + takeover + `
			release_host job:"j" epoch:1 host:"h"`, `!FENCED`, `host{JOBS_VIEW FOR_GOOD}`},
		"another drain's release does nothing": {draining + `
			release_host job:"j" epoch:1 host:"h" drain_id:3`, `host{JOBS_VIEW FOR_GOOD waiting_for{}}`, `host{JOBS_VIEW FOR_GOOD}`},
		"kept outputs are waited for": {draining + `
			start_stage epoch:1 stage:"m" partitions:1 shuffle:true -> state:STAGE_STATE_OPEN
			commit stage:"m" @1.0.0 host:"h" -> verdict:VERDICT_GRANTED slot{committed:true @1.0.0 fencing_token:7 host:"h"}
			release_host job:"j" epoch:1 host:"h" keep_outputs:true`, `host{JOBS_VIEW FOR_GOOD waiting_for{released:true outputs:1}}`, `host{JOBS_VIEW FOR_GOOD}`},
	})
}

func TestDeadlinesUnderTrueClocks(t *testing.T) {
	requireOnlyRightReplies(t, true, map[string]lastReply{
		"a notice does not end early": {noticed + `
			list_hosts`, `hosts{DRAINING UNTIL_31}`, `hosts{GONE UNTIL_31}`},
		"an exclusion ends on time": {`
			exclude_host host:"h" timeout{} -> host{ACTIVE exclusions{FOR_ALL deadline T1}}
			list_hosts`, ``, `hosts{ACTIVE exclusions{FOR_ALL deadline T1}}`},
		"an unknown call is dated after it was sent": {`
			get_job -> !JOB_NOT_FOUND
			exclude_host host:"h" timeout{seconds:9} -> unknown
			list_hosts`, `hosts{ACTIVE exclusions{FOR_ALL deadline T11}}`, `hosts{ACTIVE exclusions{FOR_ALL deadline T10}}`},
	})
}

func TestDeadlinesUnderWrongClocks(t *testing.T) {
	requireOnlyRightReplies(t, false, map[string]lastReply{
		"a deadline may pass at any time, and never moves": {noticed + `
			list_hosts`, `hosts{GONE UNTIL_31}`, `hosts{DRAINING deadline T32 notices{source:"operator" started_at T2 deadline T32}}`},
		"a later date in a reply meets the deadline": {noticed + `
			exclude_host host:"h" timeout{seconds:1}`, `host{GONE UNTIL_31 exclusions{FOR_ALL deadline T32}}`, `host{DRAINING UNTIL_31 exclusions{FOR_ALL deadline T32}}`},
		"no deadline is met before an earlier one": {noticed + `
			exclude_host host:"h" timeout{seconds:9} -> host{DRAINING UNTIL_31 exclusions{FOR_ALL deadline T11}}
			list_hosts`, `hosts{GONE UNTIL_31}`, `hosts{GONE UNTIL_31 exclusions{FOR_ALL deadline T11}}`},
		"no deadline is met in the entry that sets it": {`
			decommission_host host:"h" timeout{seconds:30}`, `host{DRAINING UNTIL_31}`, `host{GONE UNTIL_31}`},
		"a new timeout counts from the first notice": {noticed + `
			decommission_host host:"h" timeout{seconds:40}`, `host{DRAINING deadline T41 notices{source:"operator" started_at T1 deadline T41}}`,
			`host{DRAINING deadline T42 notices{source:"operator" started_at T2 deadline T42}}`},
		"a notice within the threshold discards outputs at once": {shuffled + `
			decommission_host host:"h" timeout{seconds:20}`,
			`host{DRAINING deadline T25 notices{source:"operator" started_at T5 deadline T25} waiting_for{}}`,
			`host{DRAINING deadline T25 notices{source:"operator" started_at T5 deadline T25} waiting_for{outputs:1}}`},
	})
}

func TestAttendance(t *testing.T) {
	const isLive, hasLapsed = `epoch:5 run_id:1 driver:"e" empty:true lease:LEASE_STATE_LIVE`, `epoch:5 run_id:1 driver:"e" empty:true lease:LEASE_STATE_LAPSED`
	requireOnlyRightReplies(t, false, map[string]lastReply{
		"a deposed epoch is fenced": {acquired + takeover + `
			attend_job epoch:1`, `!FENCED`, ``},
		"a release does not fence": {acquired + `
			release_job epoch:1 ->
			attend_job epoch:1`, ``, `!FENCED`},
		"a hang-up lets a long lease lapse": {acquired + takeover + `
			attend_job epoch:5 -> unknown
			get_job -> ` + hasLapsed + `
			get_job`, hasLapsed, isLive},
		"a deposed driver's hang-up does not": {acquired + `
			attend_job epoch:1 -> unknown` + takeover + `
			attend_job epoch:1 -> unknown
			get_job`, isLive, hasLapsed},
	})
}
