package cli

import (
	"bytes"
	"context"
	"io"
	"time"
)

// writePatience is how long, after a signal, a write may wait for a reader.
const writePatience = time.Second

// untilDone waits for a call that cannot be interrupted. If the context ends first, it returns and leaves the call running.
func untilDone[T any](ctx context.Context, call func() (T, error)) (none T, _ error) {
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = call()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// impatientWriter keeps a pipe that nobody reads from holding up an exit. It is for one goroutine at a time.
type impatientWriter struct {
	ctx context.Context
	to  io.Writer
	// stuck is set once a write has been abandoned while it was still blocked.
	stuck error
}

func newImpatientWriter(ctx context.Context, to io.Writer) *impatientWriter {
	return &impatientWriter{ctx: ctx, to: to}
}

func (w *impatientWriter) Write(text []byte) (int, error) {
	if w.stuck != nil {
		return 0, w.stuck
	}
	patience, giveUp := context.WithCancel(context.WithoutCancel(w.ctx))
	defer giveUp()
	defer context.AfterFunc(w.ctx, func() { time.AfterFunc(writePatience, giveUp) })()
	text = bytes.Clone(text)
	n, err := untilDone(patience, func() (int, error) { return w.to.Write(text) })
	w.stuck = patience.Err()
	return n, err
}
