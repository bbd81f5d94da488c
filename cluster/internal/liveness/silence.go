package liveness

import (
	"fmt"
	"slices"
	"time"

	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/brief"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

const (
	reviewInterval = 500 * time.Millisecond
	hostsInAlarm   = 50
)

// reviewSilence serves a round in which most agents ignore the leader. Those that no server hears are recorded as
// silent, and as dead only once the servers have long agreed on that.
func (d *Detector) reviewSilence(late, overdue []*storedv1.AgentReport, recorded map[string]fsm.RecordedAgent) {
	if d.silence.byName != nil && d.awake()-d.silence.lastReview < reviewInterval {
		return
	}
	missing, expected := d.census(recorded)
	if !mostOf(missing, expected) {
		d.silence = nil
		d.setAlarm("")
		clear(d.misses) // The network may be healing, so each agent gets its full time again.
		return
	}
	said := d.Witnesses.ask(d.tenure, d.Reports, namesOf(slices.Concat(late, missing)))
	d.recordHeard(late, recorded, said)
	var changes []*storedv1.AgentReport
	var silent []string
	for _, report := range overdue {
		switch current := recorded[report.GetHost()]; {
		case said.heard[current.GetName()]:
		case current.GetState() == agentSilent:
			silent = append(silent, current.GetName())
		case d.isUpgraded():
			changes = append(changes, restate(report.GetHost(), current, agentSilent))
		}
	}
	d.record(d.tenure, changes)
	d.setAlarm(d.describeSilence(missing, len(expected), said))

	due := map[string]bool{}
	for _, name := range d.silence.review(d.awake(), silent, said.agreed) {
		due[name] = true
	}
	d.recordDeaths(slices.DeleteFunc(overdue, func(report *storedv1.AgentReport) bool { return !due[nameOf(report)] }))
}

// recordHeard ends the silence of the agents that some server hears.
func (d *Detector) recordHeard(asked []*storedv1.AgentReport, recorded map[string]fsm.RecordedAgent, said testimony) {
	var heard []*storedv1.AgentReport
	for _, report := range asked {
		if current := recorded[report.GetHost()]; current.GetState() == agentSilent && said.heard[current.GetName()] {
			heard = append(heard, restate(report.GetHost(), current, agentAlive))
		}
	}
	d.record(d.tenure, heard)
}

func (d *Detector) describeSilence(missing []*storedv1.AgentReport, expected int, said testimony) string {
	var unheard []string
	for _, report := range missing {
		if !said.heard[nameOf(report)] {
			unheard = append(unheard, report.GetHost())
		}
	}
	text := fmt.Sprintf("%d of %d agents fell silent together.", len(missing), expected)
	if heard := len(missing) - len(unheard); heard > 0 {
		text += fmt.Sprintf(" Some server still hears %d of them, which stay alive. If that lasts, check the leader's network, or move the leader.", heard)
	}
	switch {
	case len(unheard) == 0:
		return text
	case !d.isUpgraded():
		text += " No host is declared lost until every server is upgraded."
	case d.SilentLostAfter < 0:
		text += " No host is declared lost, as the leader is set never to do so."
	case !said.agreed:
		text += " No host is declared lost until most servers can confirm the silence."
	default:
		text += fmt.Sprintf(" The hosts that no server hears keep their outputs for now, and are lost after %v of this.", d.SilentLostAfter)
	}
	slices.Sort(unheard)
	return text + " If they are really gone, decommission them with a timeout of 0: " + brief.List(unheard, " ", hostsInAlarm)
}

// Alarms say why the leader distrusts its own view of the agents. A nil Detector has none.
func (d *Detector) Alarms() []string {
	if d != nil {
		if alarm := d.alarm.Load(); alarm != nil {
			return []string{*alarm}
		}
	}
	return nil
}

func (d *Detector) setAlarm(text string) {
	if text == "" {
		if d.alarm.Swap(nil) != nil {
			d.Logger.Info("the alarm is over")
		}
	} else if d.alarm.Swap(&text) == nil {
		d.Logger.Error("alarm", "cause", text)
	}
}
