// Package datadir is a server's data directory: its identity, and its log and snapshots with their checksums.
package datadir

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/gavel/gavel/cluster/internal/consensus"
	"github.com/gavel/gavel/fsm"
	storedv1 "github.com/gavel/gavel/internal/stored/v1"
)

// The value of identityKey is identityFormat in one byte, then an Identity.
const (
	identityKey    = "GavelIdentity"
	identityFormat = 1
)

var errNoIdentity = errors.New("it has no identity, so it is damaged or is not Gavel's")

// Disk is the files of a directory, or the simulation's model of them.
type Disk interface {
	consensus.Disk
	io.Closer
}

// Dir is an open data directory.
type Dir struct {
	Disk
	// Identity is kept beside the votes and the log, so that they are lost together. Change it, and then call SaveIdentity.
	Identity *storedv1.Identity
}

// Load reads a disk's identity, and adds one to its count of starts. A blank disk gets a new identity.
func Load(disk Disk) (*Dir, error) {
	identity, err := readIdentity(disk)
	if err != nil {
		return nil, err
	}
	d := &Dir{Disk: disk, Identity: identity}
	identity.Boot++
	if err := d.SaveIdentity(); err != nil || identity.GetClusterId() != "" {
		return d, err
	}
	return d, consensus.UndoBootstrap(disk) // Raft has never run here, so a first entry is from a founding that was cut short.
}

func readIdentity(disk Disk) (*storedv1.Identity, error) {
	data, err := disk.Get([]byte(identityKey))
	if consensus.IsMissingKey(err) {
		if lastIndex, err := disk.LastIndex(); err != nil || lastIndex > 0 {
			return nil, unusable(databaseFile, errors.Join(errNoIdentity, err))
		}
		return &storedv1.Identity{Id: newID()}, nil
	} else if err != nil {
		return nil, err
	}
	identity := &storedv1.Identity{}
	if body, known := bytes.CutPrefix(data, []byte{identityFormat}); known {
		err = proto.Unmarshal(body, identity)
	} else {
		err = fmt.Errorf("it has format %d, and this version of Gavel reads format %d: %w", append(data, 0)[0], identityFormat, fsm.ErrNewer)
	}
	if err != nil {
		return nil, unusable(databaseFile, err)
	}
	return identity, nil
}

// SaveIdentity returns once the identity is on the disk.
func (d *Dir) SaveIdentity() error {
	data, err := proto.MarshalOptions{}.MarshalAppend([]byte{identityFormat}, d.Identity)
	if err != nil {
		return err
	}
	return d.Set([]byte(identityKey), data)
}

// Join makes the server a member of a cluster, for good.
func (d *Dir) Join(clusterID string) error {
	d.Identity.ClusterId = clusterID
	return d.SaveIdentity()
}

// Found makes a new cluster of these voters. It can be cut short at any point: nothing counts until the cluster's id is saved.
func (d *Dir) Found(voters []string) error {
	if err := consensus.Bootstrap(d, voters); err != nil {
		return err
	}
	d.Identity.Solitary = len(voters) == 1
	return d.Join(newID())
}

// newID gives 80 random bits, as 16 characters.
func newID() string {
	return strings.ToLower(rand.Text()[:16])
}
