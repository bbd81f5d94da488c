// Package consensus is hashicorp/raft, with every guard that Gavel puts around it. It is handed a [Disk], a [Network]
// and a [StateMachine], and knows nothing of what the entries mean.
//
// It promises that all servers apply the same entries in the same order, and that an entry for which [Server.Propose]
// has returned a result is on the disks of a majority of the voters. A server that cannot trust its disk halts.
//
// The library talks to nothing but these wrappers:
//
//	incoming.go      each request from another server, examined while the library is idle
//	outgoing.go      each request to another server, and its answer
//	majority.go      the votes of an election, counted a second time
//	early_write.go   a leader's own write, which runs beside its followers'
//	disk.go          the log, the term and the vote
//	snapshots.go     snapshots, and the entries that one overrules
//	machine.go       the state machine, whose restore drops those entries
//
// The library keeps in memory what it has derived from its log: the members, the last entry's index and term, and the
// commit index. So the rule for a guard that keeps or drops an entry is that these must still agree with the disk
// afterwards. [inbox.installSnapshot] decides which it is, and [dropOverruled] does the dropping, also at each start.
//
// The other files (connections, followers, leader, succession, handover) decide only how soon things happen.
//
// The guards rest on how v1.7.3 works inside. Each has a test that fails without it, listed in docs/consensus.md.
package consensus
