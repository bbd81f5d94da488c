package fsm

// These are the rules of drains at feature level 1. Every change of a job visits every draining host, and each visit
// every job. The rules are slow, but they determine the revisions and drain ids that an old log refers to, so they must
// stay as they are.

func (s *State) atFirstLevel() bool {
	return s.Level() == firstLevel
}

func (d *drain) blacklistsAtFirstLevel(j *job) bool {
	return j.policy().Blacklist && !d.drainer(j).GetBlacklistOver()
}

// updateDrainersAtFirstLevel ends the blacklisting for each live job whose limit on it has passed.
func (s *State) updateDrainersAtFirstLevel(h *host) {
	s.dropStaleDrainers(h)
	for _, j := range s.leased.Scan {
		if h.drain.blacklistsAtFirstLevel(j) && s.now >= h.drain.blacklistEnd(j) {
			h.editDrainer(j).BlacklistOver = true
		}
	}
}

func (s *State) dropStaleDrainers(h *host) {
	for _, d := range h.drain.drainers.Values() {
		if j, ok := s.jobs.Get(d.GetJob()); !ok || j.epoch != d.GetEpoch() || j.finished() {
			h.drain.drainers.Delete(d.GetJob())
		}
	}
}

func (s *State) nextBlacklistEndAtFirstLevel(d *drain) int64 {
	next := never
	for _, j := range s.leased.Scan {
		if d.blacklistsAtFirstLevel(j) {
			next = min(next, d.blacklistEnd(j))
		}
	}
	return next
}

// leftFirstLevel switches the drains in progress to the rules of the later levels.
func (s *State) leftFirstLevel() {
	for _, h := range s.draining.Scan {
		s.dropStaleDrainers(h)
	}
	s.changeEveryDrainingHost()
}
