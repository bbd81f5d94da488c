package fsm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

func (s *State) listJobs(r *gavelv1.ListJobsRequest) (*gavelv1.ListJobsResponse, *gavelv1.Error) {
	if r.GetRunningFirst() {
		return s.listRunningFirst(r)
	}
	from, err := parseNameToken(r.GetPageToken())
	if err != nil {
		return nil, err
	}
	m := &gavelv1.ListJobsResponse{}
	s.matchJobs(r, from, func(j *job) bool {
		if len(m.Jobs) == pageSize(r.GetPageSize()) {
			m.NextPageToken = nameToken(j.name)
			return false
		}
		m.Jobs = append(m.Jobs, j.describe())
		return true
	})
	return m, nil
}

// matchJobs yields the jobs that match a request, starting at the name from.
func (s *State) matchJobs(r *gavelv1.ListJobsRequest, from string, yield func(*job) bool) {
	search := strings.ToLower(r.GetSearch())
	has := func(text string) bool { return search == "" || strings.Contains(strings.ToLower(text), search) }
	s.jobs.Ascend(max(from, r.GetPrefix()), func(name string, j *job) bool {
		return strings.HasPrefix(name, r.GetPrefix()) && (!has(name) && !has(j.status.GetOutput()) || yield(j))
	})
}

// rank is a job's place in a list with running_first. The highest comes first.
type rank struct {
	live             int
	changedUnixNanos int64
	epoch            uint64
}

const rankTokenFormat = "%d:%d:%d"

func (j *job) rank() rank {
	r := rank{changedUnixNanos: max(j.createdUnixNanos, j.finishedUnixNanos, j.status.GetLeaseChangedUnixNanos()), epoch: j.epoch}
	if j.lease == gavelv1.LeaseState_LEASE_STATE_LIVE {
		r.live = 1
	}
	return r
}

func (r rank) compare(other rank) int {
	return cmp.Or(cmp.Compare(r.live, other.live), cmp.Compare(r.changedUnixNanos, other.changedUnixNanos), cmp.Compare(r.epoch, other.epoch))
}

func (s *State) listRunningFirst(r *gavelv1.ListJobsRequest) (*gavelv1.ListJobsResponse, *gavelv1.Error) {
	first := rank{live: 2}
	if token := r.GetPageToken(); token != "" {
		if _, err := fmt.Sscanf(token, rankTokenFormat, &first.live, &first.changedUnixNanos, &first.epoch); err != nil {
			return nil, errBadToken()
		}
	}
	type ranked struct {
		rank
		job *job
	}
	var best []ranked
	size, m := pageSize(r.GetPageSize()), &gavelv1.ListJobsResponse{Total: new(int64)}
	keepBest := func() {
		slices.SortFunc(best, func(a, b ranked) int { return b.compare(a.rank) })
		best = best[:min(len(best), size+1)]
	}
	s.matchJobs(r, "", func(j *job) bool {
		if *m.Total++; j.rank().compare(first) <= 0 {
			best = append(best, ranked{j.rank(), j})
		}
		if len(best) > 4*size { // Sorting all the jobs would keep commits waiting for longer.
			keepBest()
		}
		return true
	})
	if keepBest(); len(best) > size {
		m.NextPageToken = fmt.Sprintf(rankTokenFormat, best[size].live, best[size].changedUnixNanos, best[size].epoch)
	}
	for _, found := range best[:min(len(best), size)] {
		m.Jobs = append(m.Jobs, found.job.describe())
	}
	return m, nil
}
