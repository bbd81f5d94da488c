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
//	early_write.go   a leader's own write, which runs in parallel with its followers' writes
//	disk.go          the log, the term and the vote
//	snapshots.go     snapshots, and the entries that a snapshot overrules
//	machine.go       the state machine, whose restore drops those entries
//
// The library keeps in memory what it has derived from its log: the members, the last entry's index and term, and the commit index.
// So after a guard keeps or drops an entry, these must still agree with the disk. [inbox.installSnapshot] decides whether the log is
// kept, and [dropOverruled] drops entries, both after a restore and at each start. An entry is "overruled" if it belongs to a
// history that conflicts with a snapshot.
//
// The other files (connections, followers, leader, succession, handover) decide only how soon things happen.
//
// The guards rest on how v1.7.3 works inside. Each has a test that fails without it, listed in docs/consensus.md.
package consensus
