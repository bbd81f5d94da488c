package testcluster

import (
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"
)

// Log keeps what nodes in this process have logged.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

// Logger writes to the log.
func (l *Log) Logger() hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Output: &l.text, Mutex: &l.mu})
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
