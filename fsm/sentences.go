package fsm

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

func sentenceOf(e *gavelv1.Event) string {
	return cmp.Or(sentenceOfDriver(e), sentenceOfStage(e), sentenceOfHost(e), sentenceOfAgent(e))
}

func sentenceOfDriver(e *gavelv1.Event) string {
	switch e.GetKind() {
	case gavelv1.EventKind_EVENT_KIND_JOB_ACQUIRED:
		return fmt.Sprintf("Driver %s acquired the job", e.GetDriver())
	case gavelv1.EventKind_EVENT_KIND_JOB_TAKEN_OVER:
		return fmt.Sprintf("Driver %s took the job over from %s, whose lease was live", e.GetDriver(), e.GetText())
	case gavelv1.EventKind_EVENT_KIND_LEASE_LAPSED:
		return fmt.Sprintf("The lease of driver %s lapsed: it died, or could not reach the servers", e.GetDriver())
	case gavelv1.EventKind_EVENT_KIND_LEASE_REVIVED:
		return fmt.Sprintf("Driver %s renewed its lapsed lease", e.GetDriver())
	case gavelv1.EventKind_EVENT_KIND_JOB_RELEASED:
		return fmt.Sprintf("Driver %s released the job", e.GetDriver())
	case gavelv1.EventKind_EVENT_KIND_JOB_SUCCEEDED:
		return "The job succeeded"
	case gavelv1.EventKind_EVENT_KIND_JOB_FAILED:
		return "The job was finished as failed"
	case gavelv1.EventKind_EVENT_KIND_JOB_RESTORED:
		return "The cluster was rebuilt from older data, which fenced the job's driver"
	case gavelv1.EventKind_EVENT_KIND_RUN_FAILED:
		return "The run failed: " + e.GetText()
	case gavelv1.EventKind_EVENT_KIND_NOTE:
		return e.GetText()
	default:
		return ""
	}
}

func sentenceOfStage(e *gavelv1.Event) string {
	stage, part := fmt.Sprintf("Stage %q", e.GetStage()), fmt.Sprintf("%d of %s", e.GetCount(), countOf(e.GetTotal(), "partition"))
	partition := fmt.Sprintf("partition %d of stage %q", e.GetPartition(), e.GetStage())
	switch e.GetKind() {
	case gavelv1.EventKind_EVENT_KIND_STAGE_STARTED:
		return fmt.Sprintf("%s started, with %s", stage, countOf(e.GetTotal(), "partition"))
	case gavelv1.EventKind_EVENT_KIND_STAGE_RESUMED:
		return fmt.Sprintf("%s resumed, and kept %s", stage, part)
	case gavelv1.EventKind_EVENT_KIND_STAGE_RESET:
		return fmt.Sprintf("%s was reset to %s, which dropped %s", stage, countOf(e.GetTotal(), "partition"), countOf(e.GetCount(), "commit"))
	case gavelv1.EventKind_EVENT_KIND_STAGE_SEALED:
		return stage + " was sealed, and is being published"
	case gavelv1.EventKind_EVENT_KIND_STAGE_PUBLISHED:
		return stage + " was published"
	case gavelv1.EventKind_EVENT_KIND_STAGE_ENDED:
		return fmt.Sprintf("%s ended, with %s committed", stage, part)
	case gavelv1.EventKind_EVENT_KIND_STAGE_ABORTED:
		return fmt.Sprintf("%s was aborted, with %s committed%s", stage, part, ifAny(": %s", e.GetText()))
	case gavelv1.EventKind_EVENT_KIND_ATTEMPT_FAILED:
		return fmt.Sprintf("An attempt at %s%s failed%s%s", partition, ifAny(" (%s)", e.GetInput()), ifAny(" on %s", e.GetHost()), ifAny(": %s", e.GetText()))
	case gavelv1.EventKind_EVENT_KIND_OUTPUT_DISCARDED:
		return fmt.Sprintf("The driver discarded the commit of %s", partition)
	case gavelv1.EventKind_EVENT_KIND_FETCH_FAILED:
		return fmt.Sprintf("A reader could not fetch %s%s%s", partition, ifAny(" from %s", e.GetHost()), discarded(e))
	case gavelv1.EventKind_EVENT_KIND_OUTPUTS_LOST:
		return fmt.Sprintf("Host %s is leaving or has gone%s", e.GetHost(), discarded(e))
	default:
		return ""
	}
}

func sentenceOfHost(e *gavelv1.Event) string {
	excluded := cmp.Or(ifAny("Executor %s", e.GetExecutor()), "The host")
	forWhom := cmp.Or(ifAny("job %q", e.GetJob()), "every job")
	switch e.GetKind() {
	case gavelv1.EventKind_EVENT_KIND_NOTICE_GIVEN:
		return fmt.Sprintf("Notice from %s, with %s%s%s", e.GetSource(), cmp.Or(ifAny("%s to go", timeLeft(e)), "no deadline"), discarded(e), ifAny(": %s", e.GetText()))
	case gavelv1.EventKind_EVENT_KIND_NOTICE_WITHDRAWN:
		return fmt.Sprintf("The notice from %s%s was withdrawn", e.GetSource(), ifAny(" (%s)", e.GetText()))
	case gavelv1.EventKind_EVENT_KIND_NOTICE_CLEARED:
		return fmt.Sprintf("The reboot ended the notice from %s%s", e.GetSource(), ifAny(" (%s)", e.GetText()))
	case gavelv1.EventKind_EVENT_KIND_HOST_RELEASED:
		if e.GetCount() > 0 {
			return fmt.Sprintf("Job %q released the host, but keeps %s there", e.GetJob(), countOf(e.GetCount(), "shuffle output"))
		}
		return fmt.Sprintf("Job %q released the host", e.GetJob())
	case gavelv1.EventKind_EVENT_KIND_HOST_DRAINED:
		return "Decommissioned, since " + cmp.Or(ifAny("job %q had no driver and its grace was over", e.GetJob()), "no job needed it") + discarded(e)
	case gavelv1.EventKind_EVENT_KIND_HOST_TIMED_OUT:
		return "Decommissioned at its deadline" + discarded(e)
	case gavelv1.EventKind_EVENT_KIND_HOST_LEFT:
		return "Decommissioned, since its agent ended" + discarded(e)
	case gavelv1.EventKind_EVENT_KIND_HOST_LOST:
		return "Lost, since its agent is dead" + discarded(e)
	case gavelv1.EventKind_EVENT_KIND_HOST_REBOOTED:
		return "Rebooted" + discarded(e)
	case gavelv1.EventKind_EVENT_KIND_HOST_RETURNED:
		return "Active again"
	case gavelv1.EventKind_EVENT_KIND_BAR_ADDED:
		return fmt.Sprintf("%s was excluded for %s%s%s", excluded, forWhom, ifAny(", for %s", timeLeft(e)), ifAny(": %s", e.GetText()))
	case gavelv1.EventKind_EVENT_KIND_BAR_LIFTED:
		return fmt.Sprintf("%s is no longer excluded for %s", excluded, forWhom)
	default:
		return ""
	}
}

func sentenceOfAgent(e *gavelv1.Event) string {
	switch e.GetKind() {
	case gavelv1.EventKind_EVENT_KIND_AGENT_ALIVE:
		return "An agent answers at " + e.GetText()
	case gavelv1.EventKind_EVENT_KIND_AGENT_STOPPED:
		return "Its agent was stopped"
	case gavelv1.EventKind_EVENT_KIND_AGENT_SILENT:
		return "Its agent fell silent, together with most others"
	case gavelv1.EventKind_EVENT_KIND_AGENT_DEAD:
		return "Its agent no longer answers"
	default:
		return ""
	}
}

func discarded(e *gavelv1.Event) string {
	if e.GetCount() == 0 {
		return ""
	}
	return ", which cost " + countOf(e.GetCount(), "shuffle output")
}

// timeLeft is empty if there is no deadline.
func timeLeft(e *gavelv1.Event) string {
	if e.GetDeadline() == nil {
		return ""
	}
	left := max(e.GetDeadline().AsTime().Sub(e.GetAt().AsTime()), 0).Round(time.Second)
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(left.String())
}

func ifAny(format, text string) string {
	if text == "" {
		return ""
	}
	return fmt.Sprintf(format, text)
}

func countOf(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
