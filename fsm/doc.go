// Package fsm is the state that Gavel replicates, and its rules. Package cluster runs it; programs that use Gavel
// want package client or driver. Unlike those packages, this one may change its API.
//
// It is Spark's OutputCommitCoordinator, made to outlive the driver:
//
//   - jobs.go: who drives a job, under which epoch.
//   - commit.go: CanCommit and Commit, which decide each partition's slot in authorizedCommittersByStage.
//   - stages.go: the driver's calls, which open, seal and stop a stage and report on its attempts.
//
// It is also Amazon EMR's handling of hosts that leave:
//
//   - hosts.go: states and notices. agents.go and aliases.go: reports from gossip.
//   - drains.go: what a decommissioning host waits for. grace.go: jobs that have lost their driver.
//   - blacklist.go and drainblacklist.go: where tasks may not go.
//   - shuffles.go: outputs that go with their host, and fetch failures. move.go: outputs that were copied away.
//
// And it is what operators need: history.go and status.go (what happened), aging.go (what is forgotten, and when),
// servers.go and firstlevel.go (feature levels), and disaster.go (restores and recoveries).
//
// Replicas must agree, so nothing here reads a clock, does I/O of its own, starts a goroutine, draws a random
// number or ranges over a Go map. What only the leader knows, such as a lease having lapsed, arrives in an [Entry].
// A call that fails changes nothing, every call is safe to repeat at any later time, and no input panics.
//
// A [State] is not safe for concurrent use, except that reads may run together. Results share memory with it, and
// must not be changed.
package fsm
