package wire

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/internal/codec"
	"github.com/gavel/gavel/internal/protocol"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

// A stream is an HTTP/1.1 connection that was upgraded. It carries a BatchRequest and then its StreamReply, again and
// again, each preceded by its length in four bytes. An exchange takes one write and one read, whereas an HTTP request
// costs more than the decision itself. A caller whose upgrade is declined falls back to Batch. So a proxy may stand in
// between, and a later version may drop this protocol.
const (
	StreamPath     = "/internal/stream"
	StreamProtocol = "gavel/1"
	// IdleTimeout is how long a server keeps a connection that is not used. A caller gives it up in half that time.
	IdleTimeout = 2 * time.Minute

	maxReplyBytes   = 128 << 20
	keptBufferBytes = 256 << 10
)

// FrameHeaderBytes is the room for a message's length, which [FinishFrame] fills in.
const FrameHeaderBytes = 4

// FinishFrame fills in the length of a frame, which is FrameHeaderBytes of room followed by a message.
func FinishFrame(frame []byte) []byte {
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-FrameHeaderBytes))
	return frame
}

// ReadFrameSize reads a header.
func ReadFrameSize(from io.Reader) (int64, error) {
	var header [FrameHeaderBytes]byte
	_, err := io.ReadFull(from, header[:])
	return int64(binary.BigEndian.Uint32(header[:])), err
}

type stream struct {
	conn    io.ReadWriteCloser
	replies *bufio.Reader
	buffer  []byte
	// The server checked these when the stream was opened.
	address, clusterID, token string
	usedAt                    time.Time
}

// streams is the pool of idle streams.
type streams struct {
	mu   sync.Mutex
	idle []*stream
	// declinedAt is when each address last declined an upgrade.
	declinedAt sync.Map
}

var errDeclined = errors.New("the connection was not upgraded")

func (p *streams) take(to Target, token string) *stream {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = slices.DeleteFunc(p.idle, func(s *stream) bool {
		outdated := s.token != token || to.ClusterID != "" && s.clusterID != to.ClusterID || time.Since(s.usedAt) > IdleTimeout/2
		if outdated {
			_ = s.conn.Close()
		}
		return outdated
	})
	i := slices.IndexFunc(p.idle, func(s *stream) bool { return s.address == to.Address })
	if i < 0 {
		return nil
	}
	s := p.idle[i]
	p.idle = slices.Delete(p.idle, i, i+1)
	return s
}

func (p *streams) put(s *stream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s.usedAt, p.idle = time.Now(), append(p.idle, s)
}

func (p *streams) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.idle {
		_ = s.conn.Close()
	}
	p.idle = nil
}

// Stream is Batch for valid calls that do not wait. It is much cheaper, but the server does not notice if the caller gives up.
func (r *Remote) Stream(ctx context.Context, to Target, calls []*gavelv1.Call) ([]*gavelv1.Result, Origin, error) {
	if at, declined := r.streams.declinedAt.Load(to.Address); declined && time.Since(at.(time.Time)) < IdleTimeout {
		return r.Batch(ctx, to, calls)
	}
	results, origin, err := r.sendOnStream(ctx, to, calls)
	if errors.Is(err, errDeclined) {
		r.streams.declinedAt.Store(to.Address, time.Now())
		return r.Batch(ctx, to, calls)
	} else if err != nil {
		err = fmt.Errorf("%s: %w", to.Address, err)
	}
	return results, origin, err
}

func (r *Remote) sendOnStream(ctx context.Context, to Target, calls []*gavelv1.Call) (_ []*gavelv1.Result, _ Origin, err error) {
	s := r.streams.take(to, r.credentials.Token())
	if s == nil {
		if s, err = r.openStream(ctx, to); err != nil {
			return nil, Origin{}, err
		}
	}
	keepOpen := context.AfterFunc(ctx, func() { _ = s.conn.Close() })
	reply, err := s.exchange(calls)
	if keepOpen() && err == nil && reply.GetError() == nil {
		r.streams.put(s)
	} else {
		_ = s.conn.Close()
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, Origin{}, ctx.Err()
	case err != nil:
		return nil, Origin{}, err
	case reply.GetError() != nil:
		return nil, Origin{}, reply.GetError()
	case len(reply.GetResults()) != len(calls):
		return nil, Origin{}, fmt.Errorf("%d results for %d calls", len(reply.GetResults()), len(calls))
	}
	return reply.GetResults(), Origin{ClusterID: reply.GetClusterId(), Leader: reply.GetLeader(), Term: reply.GetTerm()}, nil
}

func (r *Remote) openStream(ctx context.Context, to Target) (*stream, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.scheme+to.Address+StreamPath, nil)
	if err != nil {
		return nil, err
	}
	s := &stream{address: to.Address, token: r.credentials.Token()}
	r.introduce(request.Header, to)
	request.Header.Set("Connection", "Upgrade")
	request.Header.Set("Upgrade", StreamProtocol)
	response, err := r.http.Do(request) //nolint:bodyclose // The body is the stream.
	if err != nil {
		return nil, errors.Unwrap(err) // Without the URL.
	}
	conn, upgraded := response.Body.(io.ReadWriteCloser)
	if response.StatusCode != http.StatusSwitchingProtocols || !upgraded {
		defer response.Body.Close()
		err := fromHTTP(response)
		if reason := protocol.ReasonOf(err); reason == 0 || reason == gavelv1.ErrorReason_ERROR_REASON_BAD_REQUEST {
			err = errDeclined
		}
		return nil, err
	}
	s.conn, s.replies, s.clusterID = conn, bufio.NewReader(conn), response.Header.Get(ClusterHeader)
	return s, nil
}

func (s *stream) exchange(calls []*gavelv1.Call) (*storedv1.StreamReply, error) {
	data, err := codec.AppendCalls(append(s.buffer[:0], make([]byte, FrameHeaderBytes)...), codec.BatchTag, calls)
	if err != nil {
		return nil, err
	} else if _, err := s.conn.Write(FinishFrame(data)); err != nil {
		return nil, err
	}
	size, err := ReadFrameSize(s.replies)
	if err != nil {
		return nil, err
	} else if size > maxReplyBytes {
		return nil, fmt.Errorf("a reply of %d bytes is past any limit", size)
	}
	if data = slices.Grow(data[:0], int(size))[:size]; cap(data) <= keptBufferBytes {
		s.buffer = data
	}
	if _, err := io.ReadFull(s.replies, data); err != nil {
		return nil, err
	}
	reply := &storedv1.StreamReply{Results: make([]*gavelv1.Result, 0, len(calls))}
	others, err := codec.Split(data, codec.BatchTag, func(content []byte) error {
		result, err := codec.DecodeResult(content)
		reply.Results = append(reply.Results, result)
		return err
	})
	return reply, cmp.Or(err, proto.UnmarshalOptions{Merge: true}.Unmarshal(others, reply))
}
