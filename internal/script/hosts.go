package script

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/protocol"
)

// hostRequest gives nil unless the step is about hosts.
func (s *Script) hostRequest(w words) proto.Message {
	host, job, epoch := w.at(1), s.job(w), s.epoch(w)
	switch w.at(0) {
	case "decommission":
		return &gavelv1.DecommissionHostRequest{Host: host, Timeout: w.duration("timeout"), Source: w.options["source"], NoticeId: w.options["id"]}
	case "recommission":
		return &gavelv1.RecommissionHostRequest{Host: host, Source: w.options["source"], NoticeId: w.options["id"]}
	case "release-host":
		request := &gavelv1.ReleaseHostRequest{Job: job, Epoch: epoch, Host: host, KeepOutputs: w.has("keep")}
		if w.has("drain") {
			request.DrainId = s.drains[number(w.options["drain"])-1]
		}
		return request
	case "exclude":
		return &gavelv1.ExcludeHostRequest{Host: host, Job: job, Epoch: epoch, Executor: w.options["executor"], Timeout: w.duration("timeout")}
	case "include":
		return &gavelv1.IncludeHostRequest{Host: host, Job: job, Epoch: epoch, Executor: w.options["executor"]}
	case "bars":
		return &gavelv1.ListHostsRequest{Job: job}
	case "host", "notices", "aliases":
		return &gavelv1.ListHostsRequest{}
	case "waits":
		if !w.has("own") {
			job = ""
		}
		return &gavelv1.ListHostsRequest{Job: job, OwnWaitOnly: w.has("own")}
	case "watch":
		return &gavelv1.ListHostsRequest{Job: job, AfterRevision: s.watched, Hosts: w.names("only")}
	}
	return nil
}

// hostOutcome is empty unless the result has hosts.
func (s *Script) hostOutcome(w words, result *gavelv1.Result) string {
	switch response := protocol.Unwrap(result).(type) {
	case *gavelv1.ListHostsResponse:
		var names []string
		for _, h := range response.GetHosts() {
			names = append(names, h.GetHost())
		}
		if w.at(0) == "watch" {
			s.watched = response.GetRevision()
			return list(names)
		} else if i := slices.Index(names, w.at(1)); i >= 0 {
			return s.describeHost(w.at(0), response.GetHosts()[i])
		}
		return "unknown"
	case interface{ GetHost() *gavelv1.Host }:
		return s.describeHost(w.at(0), response.GetHost())
	}
	return ""
}

func (s *Script) describeHost(command string, h *gavelv1.Host) string {
	if id := h.GetDrainId(); id != 0 && !slices.Contains(s.drains, id) {
		s.drains = append(s.drains, id)
	}
	var items []string
	switch command {
	case "bars", "exclude", "include":
		items = []string{map[bool]string{true: "schedulable", false: "barred"}[h.GetSchedulable()]}
		for _, e := range h.GetExclusions() {
			items = append(items, strings.TrimPrefix(e.GetCause().String(), "EXCLUSION_CAUSE_")+
				ifAny(":", s.shortName(e.GetJob()))+ifAny("/", e.GetExecutor())+ifAny("@", sinceStart(e.GetDeadline())))
		}
	case "notices":
		for _, n := range h.GetNotices() {
			id := strings.TrimLeft(n.GetNoticeId(), "0") // An agent's is a padded number.
			items = append(items, n.GetSource()+ifAny(":", id)+"@"+sinceStart(n.GetStartedAt())+".."+cmp.Or(sinceStart(n.GetDeadline()), "never"))
		}
	case "aliases":
		items = h.GetAliases()
	case "waits":
		for _, wait := range h.GetWaitingFor() {
			items = append(items, fmt.Sprint(s.shortName(wait.GetJob()), ":", wait.GetOutputs(), map[bool]string{true: ":released"}[wait.GetReleased()],
				ifAny("@", sinceStart(wait.GetGraceDeadline()))))
		}
	default:
		return fmt.Sprint(strings.TrimPrefix(h.GetState().String(), "HOST_STATE_"), " ", h.GetGeneration(), ifAny(" until ", sinceStart(h.GetDeadline())))
	}
	return list(items)
}

func list(items []string) string {
	return cmp.Or(strings.Join(items, " "), "none")
}

func ifAny(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

// sinceStart gives 1h rather than 1h0m0s, and nothing for never.
func sinceStart(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(t.AsTime().Sub(time.Unix(0, Start)).String())
}
