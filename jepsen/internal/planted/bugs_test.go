//go:build planted

package planted

// edit replaces text in a copy of a source file. In the new text, PLANTED is true in a process that was asked for this bug.
type edit struct{ file, old, new string }

type bug struct {
	name string
	// caughtBy is a pattern for the check that must fail, or for the invariant that it names.
	caughtBy string
	edits    []edit
}

const consensus = "cluster/internal/consensus/"

var consensusBugs = []bug{
	{"two-of-five", "members agree with the log", []edit{
		{consensus + "incoming.go", "&& own.Term == request.LastLogTerm {", "&& own.Term == request.LastLogTerm && !PLANTED {"},
		{consensus + "incoming.go", "&& end <= request.Term {", "&& end <= request.Term && !(PLANTED && own.Term == request.LastLogTerm) {"},
	}},
	{"leader-counts-unsynced-write", "nothing committed is lost", []edit{
		{consensus + "outgoing.go", "err == nil && count > 0 {", "err == nil && count > 0 && !PLANTED {"},
	}},
	{"follower-answers-before-its-write", "nothing committed is lost", []edit{
		{consensus + "early_write.go", "if !l.leadsOthers() ||", "if !PLANTED && !l.leadsOthers() ||"},
	}},
	{"vote-not-stored", "no vote is given twice", []edit{
		{consensus + "disk.go", `return d.write("store a vote", func() error {`, `return d.write("store a vote", func() error {
			if PLANTED { return nil }`},
	}},
	{"term-not-stored", "terms only rise", []edit{
		{consensus + "disk.go", "if string(key) == voteTermKey {", "if PLANTED && string(key) == termKey { return nil }\nif string(key) == voteTermKey {"},
	}},
	{"stale-read", "linearizab", []edit{
		{"transport/router.go", "case leader.Self:", "case leader.Self || PLANTED && e.repeatable && leader.Address != \"\":"},
		{"cluster/internal/replica/calls.go", "answers, err := p.submit(ctx, &fsm.Entry{Calls: writes})", `answers, err := []fsm.Answer(nil), error(nil)
			if !PLANTED || len(writes) > 0 { answers, err = p.submit(ctx, &fsm.Entry{Calls: writes}) }`},
	}},
	// The leader works out the answers on a copy of its state, and sends them at once.
	{"reply-before-commit", "linearizab", []edit{
		{"cluster/internal/replica/proposer.go", "answers, err := p.apply(entry)", `var answers []fsm.Answer
			var err error
			if PLANTED && p.Raft.Leads() {
				var saved plantedbytes.Buffer
				frozen, _, _ := p.State.Freeze()
				_ = frozen.Save(&saved)
				copied, _ := fsm.Restore(&saved)
				data, _ := fsm.EncodeEntry(entry)
				answers, err = copied.Apply(data)
				defer p.apply(entry)
			} else {
				answers, err = p.apply(entry)
			}`},
	}},
}

var stateBugs = []bug{
	{"second-grant", "linearizab", []edit{
		{"fsm/commit.go", "case current.state == committed:", "case current.state == committed && !PLANTED:"},
	}},
	{"ignored-epoch", "linearizab", []edit{
		{"fsm/commit.go", "case requested.attempt.epoch != j.epoch ||", "case requested.attempt.epoch != j.epoch && !PLANTED ||"},
	}},
	{"snapshot-drops-held-slots", "linearizab", []edit{
		{"fsm/snapshot.go", "for sl := range st.slots.all() {", "for sl := range st.slots.all() {\nif PLANTED && sl.state == held { continue }"},
	}},
	{"replicas-read-their-own-clocks", "hashes", []edit{
		{"fsm/jobs.go", "createdUnixNanos: entry.GetUnixNanos()", "createdUnixNanos: map[bool]int64{false: entry.GetUnixNanos(), true: plantedtime.Now().UnixNano()}[PLANTED]"},
	}},
	{"snapshot-drops-blacklist", "linearizab", []edit{
		{"fsm/snapshot.go", "for _, bar := range h.blacklist.Scan {", "for _, bar := range h.blacklist.Scan {\nif PLANTED { continue }"},
	}},
	{"snapshot-drops-releases", "linearizab", []edit{
		{"fsm/snapshot.go", "for _, drainer := range h.drain.drainers.Scan {", "for _, drainer := range h.drain.drainers.Scan {\nif PLANTED { continue }"},
	}},
	{"restore-drops-jobs-exclusions", "linearizab", []edit{
		{"fsm/restore.go", "case record.GetBar() != nil && r.host != nil:", "case PLANTED && record.GetBar().GetJob() != \"\":\ncase record.GetBar() != nil && r.host != nil:"},
	}},
	{"restored-exclusions-outlive-their-job", "linearizab", []edit{
		{"fsm/restore.go", "r.state.jobs.Get(record.GetBar().GetJob()); ok {", "r.state.jobs.Get(record.GetBar().GetJob()); ok && !PLANTED {"},
	}},
	{"restore-drops-notices-deadline", "linearizab", []edit{
		{"fsm/restore.go", "h.notices.Set(n.GetSource(), n)", "if PLANTED { n.DeadlineUnixNanos = never }\nh.notices.Set(n.GetSource(), n)"},
	}},
	{"restore-moves-exclusions-deadline", "linearizab", []edit{
		{"fsm/restore.go", "r.host.blacklist.Set(", "if PLANTED { record.GetBar().DeadlineUnixNanos = after(record.GetBar().GetDeadlineUnixNanos(), time.Millisecond) }\nr.host.blacklist.Set("},
	}},
	{"snapshot-drops-withdrawn-ids", "linearizab", []edit{
		{"fsm/snapshot.go", "for _, key := range h.withdrawn {", "for _, key := range h.withdrawn {\nif PLANTED { continue }"},
	}},
	{"restore-drops-generation", "linearizab", []edit{
		{"fsm/restore.go", "for _, n := range m.GetNotices() {", "if PLANTED { h.generation = 1 }\nfor _, n := range m.GetNotices() {"},
	}},
	{"notice-never-fires", "linearizab", []edit{
		{"fsm/deadlines.go", "due = min(due, h.deadline())", "if !PLANTED { due = min(due, h.deadline()) }"},
		// A timeout of zero still works.
		{"fsm/hosts.go", "s.now >= h.deadline()", "s.now >= h.deadline() && (!PLANTED || s.now == h.deadline())"},
	}},
	{"exclusion-never-expires", "linearizab", []edit{
		{"fsm/deadlines.go", "for _, bar := range h.blacklist.Scan {", "for _, bar := range h.blacklist.Scan {\nif PLANTED { continue }"},
	}},
	// Each entry meets the deadlines of the next second too.
	{"deadlines-fire-early", "linearizab", []edit{
		{"fsm/deadlines.go", "s.endGraces()", "if PLANTED { defer func(now int64) { s.now = now }(s.now); s.now += int64(time.Second) }\ns.endGraces()"},
	}},
	{"attend-accepts-deposed-epoch", "linearizab", []edit{
		{"fsm/reads.go", "return answer(&gavelv1.AttendJobResponse{}, err)", "if _, known := s.jobs.Get(request.AttendJob.GetJob()); PLANTED && known { err = nil }\nreturn answer(&gavelv1.AttendJobResponse{}, err)"},
	}},
	{"deposed-driver-releases-host", "linearizab", []edit{
		{"fsm/drains.go", "j, err := s.currentJob(r.GetJob(), r.GetEpoch())", "j, err := s.currentJob(r.GetJob(), r.GetEpoch())\nif known, ok := s.jobs.Get(r.GetJob()); PLANTED && ok { j, err = known, nil }"},
	}},
	{"release-outlives-takeover", "linearizab", []edit{
		{"fsm/drains.go", "found.GetEpoch() == j.epoch {", "found.GetEpoch() == j.epoch || PLANTED {"},
		{"fsm/drains.go", "if s.atFirstLevel() {", "if s.atFirstLevel() || PLANTED {"},
	}},
	{"first-release-ends-drain", "linearizab", []edit{
		{"fsm/drains.go", "if j := h.drain.awaited; j != nil &&", "if PLANTED && h.drain.drainers.Len() > 0 { return false }\nif j := h.drain.awaited; j != nil &&"},
	}},
	{"snapshot-drops-grace", "linearizab", []edit{
		{"fsm/snapshot.go", "frozen := frozenJob{job: *j}", "frozen := frozenJob{job: *j}\nif PLANTED { frozen.job.graceDeadline = 0 }"},
	}},
	{"grace-never-ends", "linearizab", []edit{
		{"fsm/grace.go", "ok && j.graceDeadline <= unixNanos {", "ok && j.graceDeadline <= unixNanos && !PLANTED {"},
	}},
	{"no-grace", "linearizab", []edit{
		{"fsm/grace.go", "case wasLive &&", "case !PLANTED && wasLive &&"},
	}},
	{"move-ignores-original", "one winner", []edit{
		{"fsm/move.go", "&& !current.belongsTo(attemptOf(r.GetOriginal())):", "&& !current.belongsTo(attemptOf(r.GetOriginal())) && !PLANTED:"},
	}},
	// The old host's count of outputs is right, so only its going shows the bug.
	{"moved-output-goes-with-old-host", "linearizab", []edit{
		{"fsm/move.go", "s.outputsLeft(j, s.findHost(original.host))", `s.outputsLeft(j, s.findHost(original.host))
			if old := s.findHost(original.host); PLANTED && old != nil {
				before := old.outputsOf(j)
				s.indexOutput(j, st, &original)
				old.countOutputs(j, int(before-old.outputsOf(j)))
			}`},
	}},
	{"own-wait-shows-all", "linearizab", []edit{
		{"fsm/listhosts.go", "case !ownWaitOnly:", "case !ownWaitOnly || PLANTED:"},
	}},
}

const publish = "internal/publish/"

var driverBugs = []bug{
	{"success-written-directly", "published files", []edit{
		{publish + "publish.go", `attempt := "mark-" + e.GetNonce()`, `if PLANTED { _ = os.WriteFile(p.store.locate(SuccessFile), data, 0o666) }
		attempt := "mark-" + e.GetNonce()`},
	}},
	{"bin-kept", "published files", []edit{
		{publish + "renames.go", "return r.removeAll(ctx, bin)", "if PLANTED { return nil }\nreturn r.removeAll(ctx, bin)"},
	}},
	{"append-overwrites", "crashes", []edit{
		{publish + "directory.go", "if err := syscall.Rename(d.locate(draft), dir);", "if PLANTED { _ = os.RemoveAll(dir) }\nif err := syscall.Rename(d.locate(draft), dir);"},
	}},
	{"append-not-confirmed", "crashes", []edit{
		{publish + "publish.go", "if _, err := p.stage.Seal(nil);", "if PLANTED { return p.log.append(ctx, e) }\nif _, err := p.stage.Seal(nil);"},
	}},
	{"claim-skips-last-entry", "published files", []edit{
		{publish + "claim.go", "err := w.carryOut(ctx, last)", "var err error\nif !PLANTED { err = w.carryOut(ctx, last) }"},
	}},
	{"unmarked-publish-forgotten", "published files", []edit{
		{publish + "plan.go", "range w.earlierFiles {", "range w.earlierFiles {\nif PLANTED { continue }"},
	}},
	{"publish-by-listing", "published files", []edit{
		{publish + "renames.go", `r.step("moved all")`, `if PLANTED {
		sources, _ := filepath.Glob(r.locate(p.staging.dir + "/_p*-e*"))
		for _, source := range sources {
		for _, file := range p.GetFiles() {
		if strings.Contains(source, hashBytes([]byte(file.GetName()))[:32]) { _ = os.Rename(source, r.locate(file.GetName())) }
		}
		}
		}
		r.step("moved all")`},
	}},
	{"successor-ignores-sealed-plan", "published files", []edit{
		{publish + "publish.go", "p.plan, err = p.payloads.decodePlan(ctx, plan, p.names)", `p.plan, err = p.payloads.decodePlan(ctx, plan, p.names)
		if PLANTED && !open && err == nil { p.plan.Removals = nil }`},
	}},
}

// s3Bugs need a real S3 server, so the simulation cannot show them.
var s3Bugs = []bug{
	// An old file is deleted by its own ETag, which a later job's file with the same bytes has too.
	{"no-tombstone", "published files", []edit{
		{publish + "uploads.go", "content := []byte(newNonce())", `if PLANTED {
		old, err := u.head(ctx, removal.GetName())
		if removal.Tombstone = (&gavelv1.StagedFile{Name: removal.GetName()}); old != nil { removal.Tombstone.Sha256 = unquoted(old.ETag) }
		return err
		}
		content := []byte(newNonce())`},
		{publish + "uploads.go", "if err := u.place(ctx, s, tombstone);", `if PLANTED { return u.deleteIfMatch(ctx, tombstone.GetName(), tombstone.GetSha256()) }
		if err := u.place(ctx, s, tombstone);`},
	}},
	{"success-deleted-unconditionally", "published files", []edit{
		{publish + "bucket.go", "Key: b.key(name), IfMatch: quoted(etag)}", "Key: b.key(name), IfMatch: map[bool]*string{false: quoted(etag)}[PLANTED && name == SuccessFile]}"},
	}},
	{"no-sweep", "no upload left", []edit{
		{publish + "uploads.go", "spent || !isRecord {", "spent || !isRecord || PLANTED {"},
	}},
	{"deposed-driver-does-not-sweep", "no upload left", []edit{
		{"driver/write.go", "var evicted error", "if PLANTED && lost != nil { return lost }\nvar evicted error"},
	}},
}

// unsyncedLog is beneath the simulation's model of a disk, so only real processes show it.
var unsyncedLog = bug{"log-not-synced", "(linearizab|crashes)", []edit{
	{"cluster/internal/datadir/bolt.go", "NoFreelistSync: true,", "NoFreelistSync: true, NoGrowSync: PLANTED,"},
	{"cluster/internal/datadir/bolt.go", "MsgpackUseNewTimeFormat: true,", "MsgpackUseNewTimeFormat: true, NoSync: PLANTED,"},
	{"cluster/internal/datadir/dir.go", "return d.Set([]byte(identityKey), data)", `if real, ok := d.Disk.(files); ok { defer real.Sync() }
		return d.Set([]byte(identityKey), data)`},
}}
