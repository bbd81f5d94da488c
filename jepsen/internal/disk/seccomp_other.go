//go:build !linux

package disk

import "errors"

// HandOver fails on this system.
func HandOver() (listener int, err error) {
	return 0, errors.New("disk faults need Linux")
}

// Serve is never reached on this system.
func (*Disk) Serve(int, <-chan struct{}) {}
