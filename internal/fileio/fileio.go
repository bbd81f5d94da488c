// Package fileio is the few calls of os and io that cost too much when each of thousands of small files needs several.
package fileio

import (
	"io"
	"os"
	"sync"
	"syscall"
)

// Open is for a regular file or a directory. The flag means nothing for those, and saves Go four calls to set and clear it.
func Open(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

type buffer [64 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// Copy makes no garbage.
func Copy(to io.Writer, from io.Reader) (int64, error) {
	b := buffers.Get().(*buffer)
	defer buffers.Put(b)
	// A file's own WriteTo and ReadFrom would make another buffer.
	return io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, b[:])
}
