package model_test

import (
	"testing"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/jepsen/internal/history"
	"github.com/gavel/gavel/jepsen/internal/history/historytest"
	"github.com/gavel/gavel/jepsen/internal/model"
)

// Scripts begin with these.
const (
	acquired = `
		acquire_job driver:"d" ttl{seconds:9999} -> acquired:true epoch:1 run_id:1 driver:"d"`
	opened = acquired + `
		start_stage epoch:1 stage:"s" partitions:1 -> state:STAGE_STATE_OPEN`
	held = opened + `
		can_commit stage:"s" @1.0.0 -> verdict:VERDICT_GRANTED slot{@1.0.0 fencing_token:7}`
	won = opened + `
		commit stage:"s" @1.0.0 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.0 fencing_token:7}`
	sealed = won + `
		seal_stage epoch:1 stage:"s" plan:"p" -> plan:"p"`
	shuffled = opened + `
		start_stage epoch:1 stage:"m" partitions:2 shuffle:true -> state:STAGE_STATE_OPEN
		commit stage:"m" @1.0.0 host:"h" -> verdict:VERDICT_GRANTED slot{committed:true @1.0.0 fencing_token:7 host:"h"}`

	takeover = `
		acquire_job driver:"e" ttl{seconds:9999} replace_epoch:1 -> acquired:true epoch:5 run_id:1 driver:"e"`
	hostGoes = `
		decommission_host host:"h" timeout{} source:"spot" -> host{host:"h" state:HOST_STATE_DECOMMISSIONED generation:2 notices{source:"spot"}}`
	hostReturns = `
		recommission_host host:"h" -> host{host:"h" state:HOST_STATE_ACTIVE generation:2}`
)

func legal(ops []history.Op) bool {
	return porcupine.CheckOperations(model.New(), model.Operations(ops, false))
}

func requireLegal(t *testing.T, scripts map[string]string) {
	for name, script := range scripts {
		t.Run(name, func(t *testing.T) { require.True(t, legal(historytest.Ops(t, script))) })
	}
}

func TestJobs(t *testing.T) {
	requireLegal(t, map[string]string{
		"the current driver gets its own epoch again": acquired + `
			acquire_job driver:"d" ttl{seconds:9999} -> acquired:true epoch:1 run_id:1 driver:"d"`,
		"a live lease keeps others out": acquired + `
			acquire_job driver:"e" ttl{seconds:9999} replace_epoch:9 -> epoch:1 run_id:1 driver:"d"`,
		"a replaced driver is fenced and never returns": acquired + takeover + `
			renew_job epoch:1 -> !FENCED
			acquire_job driver:"d" ttl{seconds:9999} replace_epoch:5 -> epoch:5 run_id:1 driver:"e"`,
		"a release lets in any driver but the one that released": acquired + `
			release_job epoch:1 ->
			renew_job epoch:1 -> !JOB_RELEASED
			acquire_job driver:"d" ttl{seconds:9999} -> epoch:1 run_id:1 driver:"d"
			acquire_job driver:"e" ttl{seconds:9999} -> acquired:true epoch:5 run_id:1 driver:"e"`,
		"a short lease lapses, is renewed, and lapses again": `
			acquire_job driver:"d" ttl{seconds:1} -> acquired:true epoch:1 run_id:1 driver:"d"
			get_job -> epoch:1 run_id:1 driver:"d" lease:LEASE_STATE_LAPSED empty:true
			renew_job epoch:1 ->
			acquire_job driver:"e" ttl{seconds:9999} -> epoch:1 run_id:1 driver:"d"
			acquire_job driver:"e" ttl{seconds:9999} -> acquired:true epoch:5 run_id:1 driver:"e"`,
		"finishing is for good": held + `
			finish_job epoch:1 outcome:OUTCOME_FAILED -> outcome:OUTCOME_FAILED
			finish_job epoch:1 outcome:OUTCOME_SUCCEEDED -> outcome:OUTCOME_FAILED
			can_commit stage:"s" @1.0.0 -> verdict:VERDICT_CLOSED
			start_stage epoch:1 stage:"t" partitions:1 -> !JOB_FINISHED
			acquire_job driver:"e" ttl{seconds:9999} -> epoch:1 run_id:1 driver:"d" outcome:OUTCOME_FAILED`,
		"a sealed stage keeps its job": sealed + `
			finish_job epoch:1 outcome:OUTCOME_FAILED -> !STAGE_SEALED
			release_job epoch:1 ->
			delete_job run_id:1 -> !STAGE_SEALED
			get_job -> epoch:1 run_id:1 driver:"d" lease:LEASE_STATE_RELEASED stages:1 sealed_stages:1 partitions:1 committed:1`,
		"deleting frees the name, even for a late copy": won + `
			delete_job run_id:1 -> !LEASE_LIVE
			release_job epoch:1 ->
			delete_job run_id:2 ->
			delete_job run_id:1 -> deleted:true
			get_job -> !JOB_NOT_FOUND
			acquire_job driver:"d" ttl{seconds:9999} -> acquired:true epoch:5 run_id:5 driver:"d"
			get_stage stage:"s" -> !STAGE_NOT_FOUND`,
	})
}

func TestVerdicts(t *testing.T) {
	requireLegal(t, map[string]string{
		"1: an unknown job or stage is closed": `
			commit stage:"s" @1.0.0 -> verdict:VERDICT_CLOSED`,
		"2: a holder wins in any epoch, and the first manifest stays": held + takeover + `
			commit stage:"s" @1.0.0 manifest:"a" -> verdict:VERDICT_GRANTED slot{committed:true @1.0.0 fencing_token:7 manifest:"a"}
			commit stage:"s" @1.0.0 manifest:"b" -> verdict:VERDICT_GRANTED slot{committed:true @1.0.0 fencing_token:7 manifest:"a"}`,
		"3: an old epoch is fenced, before the range is checked": opened + takeover + `
			commit stage:"s" partition:9 @1.0.0 -> verdict:VERDICT_FENCED`,
		"4: the range": opened + `
			can_commit stage:"s" partition:1 @1.0.0 -> !PARTITION_OUT_OF_RANGE`,
		"5: another's win comes before one's own failure": won + `
			task_completed epoch:1 stage:"s" @1.0.1 reason:REASON_FAILED -> slot{committed:true @1.0.0 fencing_token:7}
			commit stage:"s" @1.0.1 -> verdict:VERDICT_OTHER_WON slot{committed:true @1.0.0 fencing_token:7}`,
		"6: one's own failure comes before another's hold": held + `
			task_completed epoch:1 stage:"s" @1.0.1 reason:REASON_KILLED -> slot{@1.0.0 fencing_token:7}
			commit stage:"s" @1.0.1 -> verdict:VERDICT_FAILED slot{@1.0.0 fencing_token:7}`,
		"7: a hold outlives a takeover": held + takeover + `
			commit stage:"s" @5.0.0 -> verdict:VERDICT_HELD slot{@1.0.0 fencing_token:7}`,
		"8: a freed slot has a new token": held + `
			task_completed epoch:1 stage:"s" @1.0.0 reason:REASON_HOST_LOST -> slot{}
			can_commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{@1.0.1 fencing_token:9}`,
	})
}

func TestStages(t *testing.T) {
	requireLegal(t, map[string]string{
		"the same shape keeps the slots, and another is refused": won + `
			start_stage epoch:1 stage:"s" stage_attempt:1 partitions:1 -> state:STAGE_STATE_OPEN
			start_stage epoch:1 stage:"s" stage_attempt:1 partitions:2 reset:true -> !SHAPE_CHANGED
			get_stage stage:"s" -> state:STAGE_STATE_OPEN partitions:1 epoch:1 stage_attempt:1 run_id:1 committed:1 slots{committed:true @1.0.0 fencing_token:7}`,
		"a reset empties and fences": won + `
			start_stage epoch:1 stage:"s" stage_attempt:1 partitions:2 reset:true -> state:STAGE_STATE_OPEN
			commit stage:"s" @1.0.0 -> verdict:VERDICT_FENCED
			get_stage stage:"s" -> state:STAGE_STATE_OPEN partitions:2 epoch:1 stage_attempt:1 run_id:1`,
		"a held slot refuses a reset and a seal": held + `
			start_stage epoch:1 stage:"s" stage_attempt:1 partitions:1 reset:true -> !SLOT_HELD
			seal_stage epoch:1 stage:"s" -> !STAGE_INCOMPLETE`,
		"only the holder's success counts, and no failure touches a winner": held + `
			task_completed epoch:1 stage:"s" @1.0.1 reason:REASON_SUCCESS -> slot{@1.0.0 fencing_token:7}
			task_completed epoch:1 stage:"s" @1.0.0 reason:REASON_COMMIT_DENIED -> slot{@1.0.0 fencing_token:7}
			task_completed epoch:1 stage:"s" @1.0.0 reason:REASON_SUCCESS -> slot{committed:true @1.0.0 fencing_token:7}
			task_completed epoch:1 stage:"s" @1.0.0 reason:REASON_FAILED -> slot{committed:true @1.0.0 fencing_token:7}`,
		"only the winner is discarded, and it never returns": won + `
			discard_output epoch:1 stage:"s" @1.0.1 -> slot{committed:true @1.0.0 fencing_token:7}
			discard_output epoch:1 stage:"s" @1.0.0 -> slot{}
			commit stage:"s" @1.0.0 -> verdict:VERDICT_FAILED slot{}`,
		"a seal freezes the winners and the plan": sealed + `
			seal_stage epoch:1 stage:"s" plan:"q" -> plan:"p"
			discard_output epoch:1 stage:"s" @1.0.0 -> !STAGE_NOT_OPEN
			task_completed epoch:1 stage:"s" @1.0.0 reason:REASON_FAILED ->
			start_stage epoch:1 stage:"s" stage_attempt:1 partitions:2 reset:true -> state:STAGE_STATE_SEALED`,
		"a shuffle is never sealed": shuffled + `
			seal_stage epoch:1 stage:"m" -> !STAGE_IS_SHUFFLE`,
		"a published stage keeps its first result and no slots": sealed + `
			end_stage epoch:1 stage:"s" result:"r" -> state:STAGE_STATE_PUBLISHED
			end_stage epoch:1 stage:"s" result:"late" -> state:STAGE_STATE_PUBLISHED
			abort_stage epoch:1 stage:"s" -> state:STAGE_STATE_PUBLISHED
			seal_stage epoch:1 stage:"s" -> !STAGE_NOT_OPEN
			get_stage stage:"s" -> state:STAGE_STATE_PUBLISHED partitions:1 epoch:1 run_id:1 committed:1 result:"r"`,
		"open and unknown stages end": opened + `
			end_stage epoch:1 stage:"s" -> state:STAGE_STATE_ENDED
			end_stage epoch:1 stage:"t" -> state:STAGE_STATE_ENDED
			start_stage epoch:1 stage:"t" partitions:1 -> state:STAGE_STATE_ENDED`,
		"sealed and unknown stages abort": sealed + `
			abort_stage epoch:1 stage:"s" -> state:STAGE_STATE_ABORTED
			abort_stage epoch:1 stage:"t" -> state:STAGE_STATE_ABORTED
			commit stage:"s" @1.0.0 -> verdict:VERDICT_CLOSED`,
	})
}

func TestHosts(t *testing.T) {
	requireLegal(t, map[string]string{
		"one source's withdrawal leaves the others": `
			decommission_host host:"H." timeout{seconds:-1} -> host{host:"h" state:HOST_STATE_DECOMMISSIONING generation:1 notices{source:"operator"}}
			decommission_host host:"h" timeout{seconds:-1} source:"y" -> host{host:"h" state:HOST_STATE_DECOMMISSIONING generation:1 notices{source:"operator"} notices{source:"y"}}
			recommission_host host:"h" source:"operator" -> host{host:"h" state:HOST_STATE_DECOMMISSIONING generation:1 notices{source:"y"}}
			list_hosts -> hosts{host:"h" state:HOST_STATE_DECOMMISSIONING generation:1 notices{source:"y"}}`,
		"a notice that was withdrawn or replaced does nothing": `
			recommission_host host:"h" source:"y" notice_id:"1" -> host{host:"h" state:HOST_STATE_ACTIVE generation:1}
			decommission_host host:"h" timeout{seconds:-1} source:"y" notice_id:"1" -> host{host:"h" state:HOST_STATE_ACTIVE generation:1}
			decommission_host host:"h" timeout{seconds:-1} source:"y" notice_id:"2" -> host{host:"h" state:HOST_STATE_DECOMMISSIONING generation:1 notices{source:"y" notice_id:"2"}}
			decommission_host host:"h" timeout{seconds:-1} source:"y" notice_id:"3" -> host{host:"h" state:HOST_STATE_DECOMMISSIONING generation:1 notices{source:"y" notice_id:"3"}}
			decommission_host host:"h" timeout{seconds:-1} source:"y" notice_id:"2" -> host{host:"h" state:HOST_STATE_DECOMMISSIONING generation:1 notices{source:"y" notice_id:"3"}}
			recommission_host host:"h" source:"y" notice_id:"2" -> host{host:"h" state:HOST_STATE_DECOMMISSIONING generation:1 notices{source:"y" notice_id:"3"}}`,
		"a host stays gone while it has any notice": hostGoes + `
			decommission_host host:"h" timeout{seconds:-1} source:"y" -> host{host:"h" state:HOST_STATE_DECOMMISSIONED generation:2 notices{source:"spot"} notices{source:"y"}}
			recommission_host host:"h" source:"spot" -> host{host:"h" state:HOST_STATE_DECOMMISSIONED generation:2 notices{source:"y"}}`,
		"a host takes its shuffle outputs, and no others": shuffled + `
			commit stage:"s" @1.0.0 host:"h" -> verdict:VERDICT_GRANTED slot{committed:true @1.0.0 fencing_token:8 host:"h"}` + hostGoes + `
			commit stage:"m" partition:1 @1.0.0 host:"h" -> verdict:VERDICT_FAILED slot{partition:1}
			get_job -> epoch:1 run_id:1 driver:"d" lease:LEASE_STATE_LIVE stages:2 open_stages:2 partitions:3 committed:1`,
		"a host that returns has a new generation": shuffled + hostGoes + hostReturns + `
			commit stage:"m" @1.0.1 host:"h" host_generation:1 -> verdict:VERDICT_FAILED slot{}
			commit stage:"m" @1.0.1 host:"h" host_generation:2 -> verdict:VERDICT_FAILED slot{}
			commit stage:"m" @1.0.2 host:"h" host_generation:2 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.2 fencing_token:8 host:"h"}`,
		"a holder whose host left keeps the slot and cannot win": shuffled + `
			can_commit stage:"m" partition:1 @1.0.0 host:"h" -> verdict:VERDICT_GRANTED slot{partition:1 @1.0.0 fencing_token:8 host:"h"}` + hostGoes + hostReturns + `
			commit stage:"m" partition:1 @1.0.0 host:"h" -> verdict:VERDICT_FAILED slot{partition:1 @1.0.0 fencing_token:8 host:"h"}
			task_completed epoch:1 stage:"m" partition:1 @1.0.0 reason:REASON_SUCCESS -> slot{partition:1}`,
		"a failed fetch discards, and each attempt counts once": shuffled + `
			report_fetch_failure epoch:1 stage:"s" source_stage:"m" @1.0.0 -> failures:1
			report_fetch_failure epoch:1 stage:"s" source_stage:"m" @1.0.0 -> failures:1
			get_stage stage:"m" -> state:STAGE_STATE_OPEN partitions:2 shuffle:true epoch:1 run_id:1
			report_fetch_failure epoch:1 stage:"s" source_stage:"m" @1.0.0 stage_attempt:1 -> failures:2
			report_fetch_failure epoch:1 stage:"s" source_stage:"m" @1.0.0 stage_attempt:2 -> failures:3
			report_fetch_failure epoch:1 stage:"s" source_stage:"m" @1.0.0 stage_attempt:3 -> failures:4 exhausted:true`,
		"a planned loss is excused, also after the host returns": shuffled + hostGoes + hostReturns + `
			report_fetch_failure epoch:1 stage:"s" source_stage:"m" @1.0.0 -> failures:0`,
		"the count clears when the reader is complete": shuffled + `
			report_fetch_failure epoch:1 stage:"s" source_stage:"m" @1.0.0 stage_attempt:1 -> failures:1
			commit stage:"s" @1.0.0 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.0 fencing_token:8}
			report_fetch_failure epoch:1 stage:"s" source_stage:"m" @1.0.0 -> failures:0
			report_fetch_failure epoch:1 stage:"s" source_stage:"m" @1.0.0 stage_attempt:2 -> failures:1`,
		"a late manifest clears the count again, and a repeat does not": shuffled + `
			commit stage:"s" @1.0.0 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.0 fencing_token:8}
			report_fetch_failure epoch:1 stage:"s" source_stage:"m" @1.0.0 -> failures:1
			commit stage:"s" @1.0.0 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.0 fencing_token:8}
			report_fetch_failure epoch:1 stage:"s" source_stage:"m" @1.0.0 -> failures:1
			commit stage:"s" @1.0.0 manifest:"a" -> verdict:VERDICT_GRANTED slot{committed:true @1.0.0 fencing_token:8 manifest:"a"}
			report_fetch_failure epoch:1 stage:"s" source_stage:"m" @1.0.0 -> failures:0`,
		"the count clears with a new epoch": shuffled + `
			report_fetch_failure epoch:1 stage:"s" source_stage:"m" @1.0.0 -> failures:1` + takeover + `
			report_fetch_failure epoch:5 stage:"s" source_stage:"m" @1.0.0 stage_attempt:1 -> failures:1`,
	})
}

func TestUnknownOutcomes(t *testing.T) {
	requireLegal(t, map[string]string{
		"a call may never take effect": opened + `
			commit stage:"s" @1.0.0 -> unknown
			commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:7}`,
		"a call may take effect late": opened + `
			commit stage:"s" @1.0.0 -> unknown
			get_stage stage:"s" -> state:STAGE_STATE_OPEN partitions:1 epoch:1 run_id:1
			commit stage:"s" @1.0.1 -> verdict:VERDICT_OTHER_WON slot{committed:true @1.0.0 fencing_token:7}`,
		"a run's first epoch may be seen only as its id": `
			acquire_job driver:"d" ttl{seconds:1} -> unknown
			acquire_job driver:"e" ttl{seconds:9999} -> acquired:true epoch:5 run_id:3 driver:"e"`,
		"calls at the same time take either order": opened + `
			commit stage:"s" @1.0.0 -> verdict:VERDICT_OTHER_WON slot{committed:true @1.0.1 fencing_token:7}
			& commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:7}`,
	})
}

func TestWrongLastRepliesAreRejected(t *testing.T) {
	for name, script := range map[string]string{
		"a second grant": won + `
			commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}`,
		"a stale read": won + `
			get_stage stage:"s" -> state:STAGE_STATE_OPEN partitions:1 epoch:1 run_id:1`,
		"an ignored epoch": opened + takeover + `
			commit stage:"s" @1.0.0 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.0 fencing_token:7}`,
		"a token that changes": held + `
			can_commit stage:"s" @1.0.0 -> verdict:VERDICT_GRANTED slot{@1.0.0 fencing_token:8}`,
		"a grant with no token": opened + `
			can_commit stage:"s" @1.0.0 -> verdict:VERDICT_GRANTED slot{@1.0.0}`,
		"a takeover in the same epoch": acquired + `
			acquire_job driver:"e" ttl{seconds:9999} replace_epoch:1 -> acquired:true epoch:1 run_id:1 driver:"e"`,
		"a long lease that lapses": acquired + `
			acquire_job driver:"e" ttl{seconds:9999} -> acquired:true epoch:5 run_id:1 driver:"e"`,
		"a lapse that is undone": `
			acquire_job driver:"d" ttl{seconds:1} -> acquired:true epoch:1 run_id:1 driver:"d"
			get_job -> epoch:1 run_id:1 driver:"d" lease:LEASE_STATE_LAPSED empty:true
			get_job -> epoch:1 run_id:1 driver:"d" lease:LEASE_STATE_LIVE empty:true`,
		"an effect of a call that was never sent": opened + `
			commit stage:"s" @1.0.0 -> never sent
			commit stage:"s" @1.0.1 -> verdict:VERDICT_OTHER_WON slot{committed:true @1.0.0 fencing_token:7}`,
		"two effects of one unknown call": hostGoes + `
			recommission_host host:"h" -> unknown
			list_hosts -> hosts{host:"h" state:HOST_STATE_ACTIVE generation:2}
			decommission_host host:"h" timeout{seconds:-1} -> host{host:"h" state:HOST_STATE_DECOMMISSIONING generation:2 notices{source:"operator"}}
			list_hosts -> hosts{host:"h" state:HOST_STATE_ACTIVE generation:2}`,
		"a host that is forgotten": hostGoes + `
			list_hosts ->`,
		"a call with no rule": `
			list_jobs ->`,
	} {
		t.Run(name, func(t *testing.T) {
			ops := historytest.Ops(t, script)
			require.True(t, legal(ops[:len(ops)-1]))
			require.False(t, legal(ops))
		})
	}
}
