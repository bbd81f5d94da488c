// Package fileio has cheaper forms of a few calls of os and io. The usual ones cost too much when each of thousands of
// small files needs several.
package fileio

import (
	"io"
	"os"
	"sync"
	"syscall"
)

// Open is for a regular file or a directory. O_NONBLOCK has no effect on those, but passing it saves Go the four system
// calls with which it would set and clear the flag.
func Open(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

type buffer [64 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// Copy is io.Copy with a pooled buffer, so it makes no garbage.
func Copy(to io.Writer, from io.Reader) (int64, error) {
	b := buffers.Get().(*buffer)
	defer buffers.Put(b)
	// Hide a file's own WriteTo and ReadFrom, which would allocate another buffer.
	return io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, b[:])
}
