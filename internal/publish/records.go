package publish

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
)

// recordFormat is the version of manifests, plans and log entries.
const recordFormat = 2

var gzipMagic = []byte{0x1f, 0x8b}

func hashBytes(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func newNonce() string {
	return hashBytes([]byte(rand.Text()))[:32]
}

func errForeign(data []byte) error {
	return fmt.Errorf("%.60q was not written by this version of Gavel's driver", data)
}

// formatOf gives a record's JSON and its version, which is 0 if it has none.
func formatOf(data []byte) (text []byte, format int) {
	if bytes.HasPrefix(data, gzipMagic) {
		if reader, err := gzip.NewReader(bytes.NewReader(data)); err == nil {
			if text, err := io.ReadAll(reader); err == nil {
				data = text
			}
		}
	}
	var versioned struct{ Format int }
	_ = json.Unmarshal(data, &versioned) // Data that is not JSON has no version.
	return data, versioned.Format
}

func decode(data []byte, record proto.Message) error {
	if text, format := formatOf(data); format != recordFormat || protojson.Unmarshal(text, record) != nil {
		return errForeign(text)
	}
	return nil
}

// readChecked fails with ErrMissing if the file is gone or altered.
func readChecked(ctx context.Context, files tree, name, sha256 string) ([]byte, error) {
	data, err := files.read(ctx, name)
	if errors.Is(err, fs.ErrNotExist) || err == nil && hashBytes(data) != sha256 {
		return nil, fmt.Errorf("%w: %q is gone or altered", ErrMissing, files.locate(name))
	}
	return data, err
}

// payloads turns a writer's manifests and plans into the bytes that the servers store, and back.
type payloads struct {
	files tree
	dir   string
}

// encode gives the record's JSON. If that is too long for the servers, it writes the JSON to a file in staging, and gives a
// stub that names the file.
func (p payloads) encode(ctx context.Context, record proto.Message, stub func(*gavelv1.Overflow) proto.Message) ([]byte, error) {
	data, err := protojson.Marshal(record)
	if err != nil || len(data) <= fsm.MaxPayloadBytes {
		return data, err
	}
	overflow := &gavelv1.Overflow{File: "overflow-" + newNonce(), Sha256: hashBytes(data)}
	if err := p.files.write(ctx, path.Join(p.dir, overflow.GetFile()), data); err != nil {
		return nil, err
	}
	return protojson.Marshal(stub(overflow))
}

func (p payloads) readOverflow(ctx context.Context, overflow *gavelv1.Overflow) ([]byte, error) {
	return readChecked(ctx, p.files, path.Join(p.dir, path.Base(overflow.GetFile())), overflow.GetSha256())
}

func (p payloads) decodeOverflow(ctx context.Context, overflow *gavelv1.Overflow, record proto.Message) error {
	data, err := p.readOverflow(ctx, overflow)
	if err != nil {
		return err
	}
	return decode(data, record)
}

func (p payloads) encodeManifest(ctx context.Context, m *gavelv1.Manifest) ([]byte, error) {
	return p.encode(ctx, m, func(overflow *gavelv1.Overflow) proto.Message {
		return &gavelv1.Manifest{Format: recordFormat, Input: m.GetInput(), Claim: m.GetClaim(), Overflow: overflow}
	})
}

func (p payloads) encodePlan(ctx context.Context, plan *gavelv1.Plan) ([]byte, error) {
	return p.encode(ctx, plan, func(overflow *gavelv1.Overflow) proto.Message {
		return &gavelv1.Plan{Format: recordFormat, LogPosition: plan.GetLogPosition(), Scope: plan.GetScope(), Marker: plan.GetMarker(), Overflow: overflow}
	})
}

// decodeManifest reads a winner's manifest, and sets the winner's attempt in each file.
func (p payloads) decodeManifest(ctx context.Context, winner Winner) (m *gavelv1.Manifest, err error) {
	if len(winner.Manifest) == 0 {
		return nil, fmt.Errorf("the winner of partition %d has no manifest", winner.Partition)
	}
	m = &gavelv1.Manifest{}
	if _, format := formatOf(winner.Manifest); format == firstFormat {
		m, err = p.decodeFirstManifest(ctx, winner.Manifest)
	} else if err = decode(winner.Manifest, m); err == nil && m.GetOverflow() != nil {
		rest := &gavelv1.Manifest{}
		err = p.decodeOverflow(ctx, m.GetOverflow(), rest)
		m.Files = rest.GetFiles()
	}
	for _, file := range m.GetFiles() {
		file.Attempt = winner.Attempt
		if err == nil {
			err = CheckName(file.GetName())
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the manifest of partition %d: %w", winner.Partition, err)
	}
	return m, nil
}

func (p payloads) decodePlan(ctx context.Context, data []byte, published names) (plan *gavelv1.Plan, err error) {
	plan = &gavelv1.Plan{}
	if _, format := formatOf(data); format == firstFormat {
		plan, err = p.decodeFirstPlan(ctx, data)
	} else if err = decode(data, plan); err == nil && plan.GetOverflow() != nil {
		rest := &gavelv1.Plan{}
		err = p.decodeOverflow(ctx, plan.GetOverflow(), rest)
		plan.Removals = rest.GetRemovals()
	}
	for _, name := range plan.GetRemovals() {
		if err == nil {
			err = CheckName(name)
		}
		if err == nil && published.hasFile(name) {
			err = fmt.Errorf("it removes %q, which is one of the new files", name)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the sealed plan: %w", err)
	}
	return plan, nil
}
