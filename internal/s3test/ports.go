package s3test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
)

// Blocks of ports, with their gRPC ports, lie below those of testcluster and those that the system hands out.
const (
	firstPort  = 5100
	blockPorts = 5
	blocks     = 180
	grpcOffset = 10000
)

type ports struct{ master, volume, filer, s3 int }

func (p ports) all() []int {
	var all []int
	for _, port := range []int{p.master, p.volume, p.filer, p.s3} {
		all = append(all, port, port+grpcOffset)
	}
	return all
}

// reservePorts keeps a block's first port open, which tells other processes that the block is taken.
func reservePorts() (ports, net.Listener, error) {
	for _, block := range rand.Perm(blocks) {
		base := firstPort + block*blockPorts
		reservation, err := net.Listen("tcp", loopback(base))
		if err != nil {
			continue
		}
		p := ports{base + 1, base + 2, base + 3, base + 4}
		if !slices.ContainsFunc(p.all(), taken) {
			return p, reservation, nil
		}
		_ = reservation.Close()
	}
	return ports{}, nil, errors.New("no free ports for SeaweedFS")
}

func taken(port int) bool {
	listener, err := net.Listen("tcp", loopback(port))
	return err != nil || listener.Close() != nil
}

func loopback(port int) string {
	return fmt.Sprintf("127.0.0.1:%d", port)
}
