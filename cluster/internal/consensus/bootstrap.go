package consensus

import (
	"errors"
	"io"

	"github.com/hashicorp/raft"
)

// Bootstrap writes the first entry of a new cluster. Unlike raft.BootstrapCluster, it is one write, which
// [UndoBootstrap] takes back if no server has run on it.
func Bootstrap(disk Disk, voters []string) error {
	return disk.StoreLog(&raft.Log{Index: 1, Term: 1, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(configurationOf(voters...))})
}

// UndoBootstrap does nothing to a disk that is blank.
func UndoBootstrap(disk Disk) error {
	return disk.DeleteRange(1, 1)
}

// Rebootstrap replaces all that a disk holds with a state, and makes its server the only voter. The index and the term
// come after the given ones, and after any on the disk. If it is cut short, no server may start until it is run again.
func Rebootstrap(disk Disk, id string, index, term uint64, save func(io.Writer) error) error {
	lastIndex, err := disk.LastIndex()
	if err != nil {
		return err
	}
	lastTerm, err := disk.GetUint64([]byte(termKey))
	if err != nil && !IsMissingKey(err) {
		return err
	}
	index, term = max(index, lastIndex)+1, max(term, lastTerm)+1
	sink, err := disk.Create(raft.SnapshotVersionMax, index, term, configurationOf(id), index, nil)
	if err != nil {
		return err
	} else if err := save(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	} else if err := sink.Close(); err != nil {
		return err
	}
	return errors.Join(disk.DeleteRange(0, index), disk.SetUint64([]byte(termKey), term))
}

func configurationOf(voters ...string) (configuration raft.Configuration) {
	for _, id := range voters {
		configuration.Servers = append(configuration.Servers, raft.Server{ID: raft.ServerID(id), Address: raft.ServerAddress(id)})
	}
	return configuration
}
