package hostctl

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/notice"
)

// Source is another system's list of the hosts that are leaving.
type Source struct {
	// Name is the source in each notice. A sync gives and withdraws only the notices of this source.
	Name   string
	reason string
	read   func(ctx context.Context, known directory) (report, error)
}

// report is what a source says at one moment.
type report struct {
	leaving []notice.Leaving
	// goneIfLeaving are hosts that count as gone if this source gave them notice before, and are otherwise left alone.
	goneIfLeaving []string
	// isBack tells which of the hosts that are not leaving may go back to work.
	isBack  func(host string) bool
	skipped []string
}

// ExcludeFile is YARN's exclude file. A host that it does not list, by name or by address, is back.
func ExcludeFile(path string) Source {
	return excludeFile(path, net.DefaultResolver)
}

func excludeFile(path string, names resolver) Source {
	read := func(ctx context.Context, known directory) (report, error) {
		list, err := notice.ReadExcludeList(ctx, path)
		if err != nil {
			return report{}, err
		}
		found := matchAddresses(ctx, names, known.resolveLeaving(list.Leaving), slices.Sorted(maps.Keys(known.byName)))
		found.skipped = append(list.Skipped, found.skipped...)
		return found, ctx.Err()
	}
	return Source{Name: "yarn-exclude", reason: "in YARN's exclude file", read: read}
}

// ResourceManager is YARN's list of nodes. Only a running host is back, since YARN also forgets those that have gone.
func ResourceManager(urls []string) Source {
	read := func(ctx context.Context, known directory) (report, error) {
		nodes, err := notice.ReadNodes(ctx, urls...)
		running := slices.Concat(nodes.Running, known.resolveAll(nodes.Running))
		slices.Sort(running)
		return report{leaving: nodes.Leaving, goneIfLeaving: nodes.OnceExcluded, isBack: func(host string) bool {
			_, found := slices.BinarySearch(running, host)
			return found
		}}, err
	}
	return Source{Name: "yarn-url", reason: "reported by YARN's ResourceManager", read: read}
}

// Sync makes a source's notices match its list, and returns the hosts that it changed. It keeps no state of its own.
// If the list cannot be read, it changes nothing.
func (c Cluster) Sync(ctx context.Context, source Source) (outcome Outcome, _ error) {
	// The cluster is read first. A notice is then withdrawn only because of a list that is newer than the notice, however
	// long the cluster took to answer, and whatever a second copy of this command did meanwhile.
	list, err := c.List(ctx, "")
	if err != nil {
		return outcome, err
	}
	known := newDirectory(list, source.Name)
	found, err := source.read(ctx, known)
	if err != nil {
		return outcome, fmt.Errorf("no host was changed: %w", err)
	}
	outcome.Skipped = found.skipped
	for _, host := range known.resolveAll(found.goneIfLeaving) {
		// An address that was once excluded may since have passed to a host that runs.
		if NoticeFrom(known.byName[host], source.Name) != nil && !found.isBack(host) {
			found.leaving = append(found.leaving, notice.Leaving{Host: host, Timeout: 0})
		}
	}

	listed, id := map[string]bool{}, rand.Text()
	var requests []hostRequest
	for _, l := range known.resolveLeaving(found.leaving) {
		name := l.Host
		if listed[name] = true; known.byName[name] == nil {
			outcome.Unknown = append(outcome.Unknown, name)
		}
		if n := NoticeFrom(known.byName[name], source.Name); n == nil || timeoutOf(n) != l.Timeout {
			requests = append(requests, &gavelv1.DecommissionHostRequest{
				Host: name, Source: source.Name, NoticeId: id, Timeout: durationpb.New(l.Timeout), Reason: source.reason,
			})
		}
	}
	for _, host := range list.GetHosts() {
		if name, n := host.GetHost(), NoticeFrom(host, source.Name); n != nil && !listed[name] && found.isBack(name) {
			// With the id, a late copy of this call leaves a newer notice in place.
			requests = append(requests, &gavelv1.RecommissionHostRequest{Host: name, Source: source.Name, NoticeId: n.GetNoticeId()})
		}
	}
	outcome.Matches = known.describeMatches(requests)

	for part := range slices.Chunk(requests, fsm.MaxBatchCalls) {
		hosts, failure := c.send(ctx, part)
		outcome.Hosts, err = append(outcome.Hosts, hosts...), errors.Join(err, failure)
		if len(hosts) == 0 { // The next part would fare no better.
			break
		}
	}
	return outcome, err
}

// NoticeFrom returns nil if the source has no notice on the host.
func NoticeFrom(host *gavelv1.Host, source string) *gavelv1.Notice {
	for _, n := range host.GetNotices() {
		if n.GetSource() == source {
			return n
		}
	}
	return nil
}

func timeoutOf(n *gavelv1.Notice) time.Duration {
	if n.GetDeadline() == nil {
		return notice.Never
	}
	return n.GetDeadline().AsTime().Sub(n.GetStartedAt().AsTime())
}
