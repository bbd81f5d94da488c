package history

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
)

// format changes with anything that an older build would misread.
const format = 1

// Record is one line of the file, with one field set. A later Run replaces an earlier one.
type Record struct {
	Format  int      `json:",omitempty"`
	Run     *Run     `json:",omitempty"`
	Op      *Op      `json:",omitempty"`
	Fault   *Fault   `json:",omitempty"`
	Hash    *Hash    `json:",omitempty"`
	Output  *Output  `json:",omitempty"`
	Problem *Problem `json:",omitempty"`
	// End is the last line. Problems come just before it, so a history that lacks it may lack them.
	End bool `json:",omitempty"`
}

// Recorder writes a history as it happens. It is safe for concurrent use.
type Recorder struct {
	started time.Time

	mu     sync.Mutex
	file   *os.File
	buffer *bufio.Writer
	err    error
}

// Create starts the run's clock.
func Create(path string) (*Recorder, error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	r := &Recorder{started: time.Now(), file: file, buffer: bufio.NewWriter(file)}
	r.Add(Record{Format: format})
	return r, nil
}

// Now is the time since the run's start.
func (r *Recorder) Now() time.Duration {
	return time.Since(r.started)
}

// Add leaves any error for Close.
func (r *Recorder) Add(record Record) {
	line, err := json.Marshal(record)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		_, err = r.buffer.Write(append(line, '\n'))
	}
	if r.err == nil {
		r.err = err
	}
}

// Problemf records a violation.
func (r *Recorder) Problemf(format string, args ...any) {
	r.Add(Record{Problem: &Problem{At: r.Now(), Text: fmt.Sprintf(format, args...)}})
}

// Close fails if any record is missing from the file.
func (r *Recorder) Close() error {
	r.Add(Record{End: true})
	r.mu.Lock()
	defer r.mu.Unlock()
	return errors.Join(r.err, r.buffer.Flush(), r.file.Close())
}

// Read loads what a Recorder wrote.
func Read(path string) (*History, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	h, decoder := &History{}, json.NewDecoder(file)
	decoder.DisallowUnknownFields()
	for line, ended := 1, false; ; line++ {
		var record Record
		switch err := decoder.Decode(&record); {
		case errors.Is(err, io.EOF) && ended:
			return h, nil
		case errors.Is(err, io.EOF):
			return nil, fmt.Errorf("%s is cut short", path)
		case err != nil:
			return nil, fmt.Errorf("%s, record %d: %w", path, line, err)
		case line == 1 && record.Format != format:
			return nil, fmt.Errorf("%s is not a history of format %d", path, format)
		}
		h.add(record)
		ended = record.End
	}
}

func (h *History) add(record Record) {
	switch {
	case record.Run != nil:
		h.Run = *record.Run
	case record.Op != nil:
		h.Ops = append(h.Ops, *record.Op)
	case record.Fault != nil:
		h.Faults = append(h.Faults, *record.Fault)
	case record.Hash != nil:
		h.Hashes = append(h.Hashes, *record.Hash)
	case record.Output != nil:
		h.Outputs = append(h.Outputs, *record.Output)
	case record.Problem != nil:
		h.Problems = append(h.Problems, *record.Problem)
	}
}

// storedOp has the messages in the API's own JSON.
type storedOp struct {
	plainOp
	Call   json.RawMessage
	Result json.RawMessage `json:",omitempty"`
}

type plainOp Op

// MarshalJSON implements json.Marshaler.
func (op Op) MarshalJSON() (_ []byte, err error) {
	stored := storedOp{plainOp: plainOp(op)}
	if stored.Call, err = protojson.Marshal(op.Call); err == nil && op.Result != nil {
		stored.Result, err = protojson.Marshal(op.Result)
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(stored)
}

// UnmarshalJSON implements json.Unmarshaler.
func (op *Op) UnmarshalJSON(data []byte) error {
	var stored storedOp
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	*op = Op(stored.plainOp)
	if op.Call = (&gavelv1.Call{}); stored.Result != nil {
		op.Result = &gavelv1.Result{}
		if err := protojson.Unmarshal(stored.Result, op.Result); err != nil {
			return err
		}
	}
	if err := protojson.Unmarshal(stored.Call, op.Call); err != nil {
		return err
	} else if op.Call.GetRequest() == nil || op.Result != nil && op.Result.GetResponse() == nil {
		return errors.New("an op has an empty call or result")
	}
	return nil
}
