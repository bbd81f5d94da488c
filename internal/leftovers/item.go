package leftovers

import "time"

// Kind is what a leftover is.
type Kind string

const (
	kindStaging  Kind = "staging"
	kindUploads  Kind = "uploads"
	kindShuffles Kind = "shuffles"
	kindScratch  Kind = "scratch"
	kindWitness  Kind = "witness"
	kindLogWork  Kind = "log-work"
)

// State is why a leftover is kept or not.
type State string

// Only what is Unneeded is ever removed.
const (
	Live       State = "live"
	Resumable  State = "resumable"
	Publishing State = "publishing"
	Unknown    State = "unknown"
	Unneeded   State = "unneeded"
	Removed    State = "removed"
	// Failed means that an error kept it from being judged, or from being removed.
	Failed State = "failed"
)

// Item is a directory, or a set of pending uploads.
type Item struct {
	Kind Kind   `json:"kind"`
	Path string `json:"path"`
	// The owner's fields are empty where they are not known.
	Cluster string `json:"cluster,omitempty"`
	Job     string `json:"job,omitempty"`
	RunID   uint64 `json:"runId,string,omitempty"`
	Stage   string `json:"stage,omitempty"`
	Extent
	State  State  `json:"state"`
	Reason string `json:"reason"`
}

// Extent is how much an item holds, and when the last of that was written.
type Extent struct {
	Files    int       `json:"files"`
	Bytes    int64     `json:"bytes"`
	Modified time.Time `json:"modified,omitzero"`
}

func (e *Extent) add(other Extent) {
	e.Files, e.Bytes = e.Files+other.Files, e.Bytes+other.Bytes
	if other.Modified.After(e.Modified) {
		e.Modified = other.Modified
	}
}

type verdict struct {
	state  State
	reason string
	// published is set if the servers recorded the writer's stage as published, so the log has no more use for its files.
	published bool
}

func failure(err error) verdict { return verdict{state: Failed, reason: err.Error()} }
