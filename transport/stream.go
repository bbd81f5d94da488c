package transport

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"google.golang.org/protobuf/proto"

	gavelv1 "github.com/gavel/gavel/api/gavel/v1"
	"github.com/gavel/gavel/fsm"
	"github.com/gavel/gavel/internal/codec"
	"github.com/gavel/gavel/internal/protocol"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
	"github.com/gavel/gavel/internal/wire"
)

// batchStream is the server's end of the Go client's stream, which [wire.StreamPath] describes.
type batchStream struct {
	*API
	// opening is the request that was upgraded. Each batch is let in as if it came with that request's headers.
	opening  *http.Request
	conn     net.Conn
	incoming *bufio.Reader
}

func (a *API) serveStream(w http.ResponseWriter, request *http.Request) {
	if _, err := a.admit(request); err != nil {
		w.Header().Set("Connection", "close")
		a.turnAway(w, request, err)
		return
	} else if request.Header.Get("Upgrade") != wire.StreamProtocol || request.ProtoMajor != 1 {
		a.turnAway(w, request, protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_BAD_REQUEST, "this path is only for the Go client's protocol %s", wire.StreamProtocol))
		return
	} else if !a.streams.TryAcquire(1) {
		panic(http.ErrAbortHandler) // The server is stopping.
	}
	defer a.streams.Release(1)
	a.identify(w.Header())
	w.Header().Set("Connection", "Upgrade")
	w.Header().Set("Upgrade", wire.StreamProtocol)
	w.WriteHeader(http.StatusSwitchingProtocols)
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer a.connections.give(1) // The HTTP server never reports this one closed.
	defer conn.Close()
	defer context.AfterFunc(a.open, func() { _ = conn.Close() })()
	defer context.AfterFunc(a.taking, func() { _ = conn.SetReadDeadline(time.Now()) })()

	s := &batchStream{API: a, opening: request, conn: conn, incoming: buffered.Reader}
	for s.serveNext() {
	}
}

// serveNext tells whether the stream goes on. It ends with the first batch that fails as a whole.
func (s *batchStream) serveNext() bool {
	if s.conn.SetReadDeadline(time.Now().Add(wire.IdleTimeout)) != nil || s.taking.Err() != nil {
		return false
	}
	size, err := wire.ReadFrameSize(s.incoming)
	if err != nil || s.conn.SetReadDeadline(time.Now().Add(wire.StallTimeout)) != nil {
		return false
	}
	body := &io.LimitedReader{R: s.incoming, N: min(size, fsm.MaxRequestBytes+1)}
	if err := s.serveBatch(body); err != nil {
		_, _ = io.Copy(io.Discard, body) // A caller that is still sending would get a reset instead of the reason.
		_ = s.send(nil, 0, &storedv1.StreamReply{Error: protocol.Typed(err)})
		return false
	}
	return true
}

func (s *batchStream) serveBatch(body *io.LimitedReader) error {
	size := body.N
	from, refusal := s.admit(s.opening) // The token may have expired since the stream was opened.
	if refusal != nil {
		return refusal
	} else if size > fsm.MaxRequestBytes {
		return protocol.Errorf(gavelv1.ErrorReason_ERROR_REASON_LIMIT_EXCEEDED, "the request is past the limit of %d bytes", fsm.MaxRequestBytes)
	} else if err := s.requests.take(1); err != nil {
		return err
	}
	defer s.requests.give(1)
	share := &share{of: s.bytes}
	defer func() { s.bytes.give(share.bytes) }()
	if err := share.cover(size); err != nil {
		return err
	}
	calls, err := s.read(body)
	if err != nil {
		return err
	}
	results, err := s.batch(s.open, from, calls)
	if err != nil {
		return err
	}
	replySize := 0
	for _, result := range results {
		replySize += codec.ResultSize(result)
	}
	if err := share.cover(size + int64(replySize)); err != nil {
		return err
	}
	leader := s.node.Leader()
	return s.send(results, replySize, &storedv1.StreamReply{ClusterId: s.node.ClusterID(), Leader: leader.Address, Term: leader.Term})
}

func (s *batchStream) read(body *io.LimitedReader) (calls []*gavelv1.Call, _ error) {
	data := make([]byte, body.N)
	if _, err := io.ReadFull(body, data); err != nil {
		return nil, err
	}
	defer s.large.await(len(data))()
	var decoder codec.CallDecoder
	_, err := codec.Split(data, codec.BatchTag, func(content []byte) error {
		if len(calls) == fsm.MaxBatchCalls {
			return fmt.Errorf("it has more than %d calls", fsm.MaxBatchCalls)
		}
		call, err := decoder.Decode(content)
		calls = append(calls, call)
		return err
	})
	if err != nil {
		return nil, errUnreadable(err)
	}
	return calls, nil
}

func (s *batchStream) send(results []*gavelv1.Result, size int, rest *storedv1.StreamReply) error {
	frame, err := codec.AppendResults(make([]byte, wire.FrameHeaderBytes, wire.FrameHeaderBytes+size+proto.Size(rest)), codec.BatchTag, results)
	if err == nil {
		frame, err = proto.MarshalOptions{}.MarshalAppend(frame, rest)
	}
	if err = cmp.Or(err, s.conn.SetWriteDeadline(time.Now().Add(wire.StallTimeout))); err != nil {
		return err
	}
	if _, err = s.conn.Write(wire.FinishFrame(frame)); err != nil {
		_ = s.conn.Close() // Nothing may follow half a frame.
	}
	return err
}
