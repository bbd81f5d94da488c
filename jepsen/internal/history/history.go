// Package history is the record of a run: all that the checks and the report need.
package history

import (
	"time"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// History is a whole run. Every time in it counts from the run's start, on one monotonic clock.
type History struct {
	Run    Run
	Ops    []Op
	Faults []Fault
	Hashes []Hash
	// Outputs are the directories that the end-to-end workload published.
	Outputs []Output
	// Problems are violations that need no checker, such as a server's panic.
	Problems []Problem
}

// Run says what was asked for, and how far it came.
type Run struct {
	Seed      uint64
	Workloads []string
	// Faulty is how long faults were injected.
	Faulty time.Duration
	// Healed is when the last fault was undone. Zero means that the run was cut short.
	Healed time.Duration
	// Slowdown is what the workloads' rate of calls was divided by. Zero means one.
	Slowdown int `json:",omitempty"`
}

// Op is one copy of one call, sent to one server. A copy takes effect at most once.
type Op struct {
	// Key names the ops that can affect each other. Those of different keys are checked apart.
	Key            string
	Client, Server int
	Start, End     time.Duration
	// EndUnixNanos is the client's date at End. Older histories lack it.
	EndUnixNanos int64 `json:",omitempty"`
	Call         *gavelv1.Call
	// Result is a response or a refusal. It is nil if none came: the call may then take effect at any time after Start, or never.
	Result *gavelv1.Result
	// HostDetails means that the hosts in Result have their dates and exclusions, and the key's job in waiting_for if it
	// belongs there. Older histories lack those.
	HostDetails bool `json:",omitempty"`
	// Failure is why there is no Result.
	Failure string `json:",omitempty"`
	// NeverSent means that there was no connection, so the call has no effect.
	NeverSent bool `json:",omitempty"`
}

// ClockFault is the Kind of every fault that sets a server's date wrong. At other times, the checks hold the servers to
// the clients' dates.
const ClockFault = "clock"

// Fault is one injected fault, from its start until it was undone.
type Fault struct {
	// Kind is its name on the command line. Detail says whom it hit.
	Kind, Detail string
	Start, End   time.Duration
}

// Hash is one server's state after one log entry.
type Hash struct {
	Server int
	Index  uint64
	Hash   string
}

// Output is a directory that "gavel run" published, beside what the cluster had said of its winners.
type Output struct {
	Job        string
	Partitions int
	End        time.Duration
	// Winners has the names of all attempts that were ever seen as a partition's winner, by partition.
	Winners map[int][]string
	// Files has the content of every file outside _gavel, by path.
	Files map[string]string
	// Constants are further files, with the content that every attempt gives them.
	Constants map[string]string `json:",omitempty"`
	// Bucket is set in the last record of each round on S3.
	Bucket *Bucket `json:",omitempty"`
}

// Bucket is what one round's drivers did to S3.
type Bucket struct {
	// Requests are counted by S3's name for the operation, and ProxyFaults by their kind.
	Requests, ProxyFaults map[string]int
	// DriversStruck counts the drivers that were killed or held at a request.
	DriversStruck int
	// Uploads were still pending when every driver had ended.
	Uploads []Upload
}

// Upload is a pending multipart upload. Job is empty if no request of the round accounts for it.
type Upload struct {
	Key, Job string
	// Recorded means that its driver lived to note it in staging.
	HasPart, Recorded bool
	// ReplyLost means that the reply to its creation did not reach the driver in time.
	ReplyLost, DriverDied bool
	// NeverResumed means that its driver could not sweep, and no other driver of its job was to sweep after it was recorded.
	NeverResumed bool
}

// Problem is something that must never happen.
type Problem struct {
	At   time.Duration
	Text string
}

// Finding is one check's result. It holds if it has no Violations.
type Finding struct {
	Check string
	// Summary says how much was checked.
	Summary    string
	Violations []string
	// Picture is a whole HTML page that shows the first violation, or nil.
	Picture []byte
}
