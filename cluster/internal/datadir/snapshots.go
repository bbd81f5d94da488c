package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/gavel/gavel/internal/durable"
)

// A snapshot is synced as it is written. Otherwise the log's syncs would wait behind one large sync at the end of a snapshot.
const syncEveryBytes = 4 << 20

var errWrongMeta = errors.New("its meta.json is wrong")

// checkedSnapshots gives meta.json, which says who votes, the checksum that it lacks. The checksum goes in the field for an older
// format's peers, which Raft writes and never reads.
type checkedSnapshots struct {
	*raft.FileSnapshotStore
	dir    string
	logger hclog.Logger
}

// openStore makes the directory.
func (s *checkedSnapshots) openStore() (err error) {
	if s.FileSnapshotStore == nil {
		s.FileSnapshotStore, err = raft.NewFileSnapshotStoreWithLogger(filepath.Dir(s.dir), 1, s.logger)
	}
	return err
}

func (s *checkedSnapshots) Create(version raft.SnapshotVersion, index, term uint64, servers raft.Configuration, serversIndex uint64, _ raft.Transport) (raft.SnapshotSink, error) {
	checksum := metaChecksum(&raft.SnapshotMeta{Index: index, Term: term, Configuration: servers, ConfigurationIndex: serversIndex})
	sink, err := s.FileSnapshotStore.Create(version, index, term, servers, serversIndex, checksumAsPeer{checksum: checksum})
	if err != nil {
		return nil, err
	}
	return &syncingSink{SnapshotSink: sink, path: filepath.Join(s.dir, sink.ID()+".tmp", "state.bin")}, nil
}

func (s *checkedSnapshots) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	meta, content, err := s.FileSnapshotStore.Open(id)
	if err == nil && !intact(meta) {
		return nil, nil, errors.Join(errWrongMeta, content.Close())
	}
	return meta, content, err
}

// checkNewest gives zeros if there is no snapshot. Raft silently skips a snapshot whose meta.json it cannot parse, and trusts any
// that it can.
func (s *checkedSnapshots) checkNewest() (*raft.SnapshotMeta, error) {
	if err := s.openStore(); err != nil {
		return nil, err
	}
	newest, err := newestOf(s)
	entries, listErr := os.ReadDir(s.dir)
	if err := errors.Join(err, listErr); err != nil {
		return nil, err
	}
	for _, entry := range entries {
		var index uint64
		if _, err := fmt.Sscanf(entry.Name(), "%d-%d-", new(uint64), &index); err != nil {
			continue
		}
		if named := entry.Name() == newest.ID; index > newest.Index || named && !intact(newest) {
			return nil, unusable(filepath.Join(snapshotsDir, entry.Name()), fmt.Errorf("it is damaged: %w", errWrongMeta))
		}
	}
	return newest, nil
}

func newestOf(store raft.SnapshotStore) (*raft.SnapshotMeta, error) {
	listed, err := store.List()
	return append(listed, &raft.SnapshotMeta{})[0], err
}

func (s *checkedSnapshots) removeUnfinished() error {
	entries, err := entriesOf(s.dir)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".tmp") {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.dir, entry.Name())))
		}
	}
	return err
}

type syncingSink struct {
	raft.SnapshotSink
	path     string
	unsynced int
}

func (s *syncingSink) Write(data []byte) (int, error) {
	n, err := s.SnapshotSink.Write(data)
	if s.unsynced += n; err == nil && s.unsynced >= syncEveryBytes {
		s.unsynced, err = 0, durable.Sync(s.path)
	}
	return n, err
}

type checksumAsPeer struct {
	raft.Transport
	checksum []byte
}

func (c checksumAsPeer) EncodePeer(raft.ServerID, raft.ServerAddress) []byte {
	return c.checksum
}

func intact(meta *raft.SnapshotMeta) bool {
	return meta.Version > 0 && bytes.Contains(meta.Peers, metaChecksum(meta)) //nolint:staticcheck // See checkedSnapshots.
}

func metaChecksum(meta *raft.SnapshotMeta) []byte {
	text := fmt.Append(nil, meta.Index, meta.Term, meta.ConfigurationIndex)
	for _, server := range meta.Configuration.Servers {
		text = fmt.Appendf(text, " %d %s %s", int(server.Suffrage), server.ID, server.Address)
	}
	return fmt.Appendf(nil, "%08x", crc32.ChecksumIEEE(text))
}
