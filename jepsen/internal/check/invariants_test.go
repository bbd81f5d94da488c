package check

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gavel/gavel/jepsen/internal/history"
	"github.com/gavel/gavel/jepsen/internal/history/historytest"
)

const (
	slotHeld = `
		can_commit stage:"s" @1.0.0 -> verdict:VERDICT_GRANTED slot{@1.0.0 fencing_token:7}`
	slotWon = `
		commit stage:"s" @1.0.0 host:"h" manifest:"m" -> verdict:VERDICT_GRANTED slot{committed:true @1.0.0 fencing_token:7 host:"h" manifest:"m"}`
	shuffleStarted = `
		start_stage stage:"s" shuffle:true -> state:STAGE_STATE_OPEN`
)

func judge(t *testing.T, check func([]keyOps) history.Finding, good, bad map[string]string) {
	for violations, scripts := range []map[string]string{good, bad} {
		for name, script := range scripts {
			t.Run(name, func(t *testing.T) {
				require.Len(t, check(splitByKey(historytest.Ops(t, script))).Violations, violations)
			})
		}
	}
}

func TestOneWinner(t *testing.T) {
	judge(t, oneWinner, map[string]string{
		"a holder that commits": slotHeld + `
			commit stage:"s" @1.0.0 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.0 fencing_token:7}`,
		"a winner of another job": slotWon + `
			other: commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}`,
		"a holder that failed": slotHeld + `
			task_completed stage:"s" @1.0.0 reason:REASON_FAILED -> slot{}
			commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}`,
		"an earlier discard that may have come late": `
			discard_output stage:"s" @1.0.0 -> unknown` + slotWon + `
			commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}`,
		"a reset": slotWon + `
			start_stage stage:"s" reset:true -> state:STAGE_STATE_OPEN
			commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}`,
		"a deleted job": slotWon + `
			delete_job -> deleted:true
			commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}`,
		"a shuffle's host that went": shuffleStarted + slotWon + `
			decommission_host host:"H" timeout{} -> unknown
			commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}`,
		"an earlier notice's deadline": shuffleStarted + `
			decommission_host host:"H" timeout{seconds:30} ->` + slotWon + `
			commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}`,
		"a move": slotWon + `
			move_output stage:"s" original{epoch:1} @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}`,
		"a failed fetch": shuffleStarted + slotWon + `
			report_fetch_failure -> failures:1
			commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}`,
	}, map[string]string{
		"two winners": slotWon + `
			commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}`,
		"two winners at once": slotWon + `
			& commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}`,
		"a winner beside a holder": slotHeld + `
			commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}`,
		"a winner that was reported failed": slotWon + `
			task_completed stage:"s" @1.0.0 reason:REASON_FAILED -> unknown
			commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}`,
		"a move of another attempt's output": slotWon + `
			move_output stage:"s" original{epoch:1 number:2} @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}`,
		"a refused discard": slotWon + `
			discard_output stage:"s" @1.0.0 -> !FENCED
			commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}`,
		"another attempt's discard": slotWon + `
			discard_output stage:"s" @1.0.2 -> unknown
			commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}`,
		"a discard that came too late": slotWon + `
			commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}
			discard_output stage:"s" @1.0.0 -> unknown`,
		"a reset that came too early": `
			start_stage stage:"s" reset:true -> state:STAGE_STATE_OPEN` + slotWon + `
			commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}`,
		"an earlier notice with no time left": shuffleStarted + `
			decommission_host host:"H" timeout{} ->` + slotWon + `
			commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}`,
		"a host that went, and no shuffle": slotWon + `
			decommission_host host:"H" timeout{} -> unknown
			commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}`,
	})
}

func TestNothingLost(t *testing.T) {
	judge(t, nothingLost, map[string]string{
		"a read at the same time": slotWon + `
			& get_stage stage:"s" -> state:STAGE_STATE_OPEN partitions:1`,
		"a discard": slotWon + `
			discard_output stage:"s" @1.0.0 -> unknown
			get_stage stage:"s" -> state:STAGE_STATE_OPEN partitions:1`,
		"a stage that stopped": slotWon + `
			get_stage stage:"s" -> state:STAGE_STATE_ENDED partitions:1`,
		"a deleted job": `
			get_job -> epoch:5
			delete_job -> unknown
			get_job -> !JOB_NOT_FOUND`,
	}, map[string]string{
		"a win": slotWon + `
			get_stage stage:"s" -> state:STAGE_STATE_OPEN partitions:1`,
		"a hold": slotHeld + `
			get_stage stage:"s" -> state:STAGE_STATE_OPEN partitions:1`,
		"a win that is a hold again": slotWon + `
			get_stage stage:"s" -> state:STAGE_STATE_OPEN partitions:1 slots{@1.0.0 fencing_token:7 manifest:"m"}`,
		"a manifest": slotWon + `
			get_stage stage:"s" -> state:STAGE_STATE_OPEN partitions:1 slots{committed:true @1.0.0 fencing_token:7}`,
		"a job": `
			acquire_job -> acquired:true epoch:5
			delete_job -> deleted:false
			get_job -> !JOB_NOT_FOUND`,
		"a takeover": `
			acquire_job -> acquired:true epoch:5
			get_job -> epoch:1`,
		"an outcome": `
			finish_job -> outcome:OUTCOME_SUCCEEDED
			get_job -> outcome:OUTCOME_FAILED`,
		"a stage": shuffleStarted + `
			get_stage stage:"s" -> !STAGE_NOT_FOUND`,
		"a seal": `
			seal_stage stage:"s" ->
			get_stage stage:"s" -> state:STAGE_STATE_OPEN partitions:1`,
		"a publication": `
			end_stage stage:"s" -> state:STAGE_STATE_PUBLISHED
			abort_stage stage:"s" -> state:STAGE_STATE_ABORTED`,
		"a host's departure": `
			decommission_host -> host{host:"h" generation:2}
			delete_job -> deleted:true
			list_hosts -> hosts{host:"h" generation:1}`,
	})
}

func TestNumbersRise(t *testing.T) {
	judge(t, numbersRise, map[string]string{
		"a repeat gives the old number": `
			a: acquire_job driver:"d" -> acquired:true driver:"d" epoch:1
			b: acquire_job driver:"d" -> acquired:true driver:"d" epoch:2
			a: acquire_job driver:"d" -> acquired:true driver:"d" epoch:1`,
		"calls at the same time": `
			a: acquire_job driver:"d" -> acquired:true driver:"d" epoch:2
			& b: acquire_job driver:"d" -> acquired:true driver:"d" epoch:1`,
		"a number drawn by an earlier unknown call": `
			a: acquire_job driver:"d" -> unknown
			b: acquire_job driver:"d" -> acquired:true driver:"d" epoch:2
			a: get_job -> driver:"d" epoch:1`,
		"tokens rise apart from epochs": slotHeld + `
			a: acquire_job driver:"d" -> acquired:true driver:"d" epoch:1
			other: commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:8}`,
	}, map[string]string{
		"an epoch falls": `
			a: acquire_job driver:"d" -> acquired:true driver:"d" epoch:2
			b: acquire_job driver:"d" -> acquired:true driver:"d" epoch:1`,
		"an epoch is shared": `
			a: acquire_job driver:"d" -> acquired:true driver:"d" epoch:1
			& b: acquire_job driver:"d" -> acquired:true driver:"d" epoch:1`,
		"an epoch that nobody asked for": `
			acquire_job driver:"d" -> never sent
			get_job -> driver:"d" epoch:1`,
		"a token falls": slotHeld + `
			other: commit stage:"s" @1.0.1 -> verdict:VERDICT_GRANTED slot{committed:true @1.0.1 fencing_token:6}`,
		"a token is shared": slotHeld + `
			commit stage:"s" partition:1 @1.0.0 -> verdict:VERDICT_GRANTED slot{partition:1 @1.0.0 fencing_token:7}`,
	})
}
