package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/hashicorp/raft"
)

var errWrongMeta = errors.New("its meta.json is wrong")

// createSnapshot gives meta.json, which says who votes, the checksum that it lacks. That goes in the field for an older
// format's peers, which Raft writes and never reads.
func createSnapshot(in raft.SnapshotStore, meta *raft.SnapshotMeta) (raft.SnapshotSink, error) {
	return in.Create(raft.SnapshotVersionMax, meta.Index, meta.Term, meta.Configuration, meta.ConfigurationIndex, checksumAsPeer{meta: meta})
}

func intact(meta *raft.SnapshotMeta) bool {
	return meta.Version > 0 && bytes.Contains(meta.Peers, metaChecksum(meta)) //nolint:staticcheck // See createSnapshot.
}

type checksumAsPeer struct {
	raft.Transport
	meta *raft.SnapshotMeta
}

func (c checksumAsPeer) EncodePeer(raft.ServerID, raft.ServerAddress) []byte {
	return metaChecksum(c.meta)
}

func metaChecksum(meta *raft.SnapshotMeta) []byte {
	text := fmt.Append(nil, meta.Index, meta.Term, meta.ConfigurationIndex)
	for _, server := range meta.Configuration.Servers {
		text = fmt.Appendf(text, " %d %s %s", int(server.Suffrage), server.ID, server.Address)
	}
	return fmt.Appendf(nil, "%08x", crc32.ChecksumIEEE(text))
}
