//go:build !linux

package run

import (
	"os"
	"syscall"
)

// processAttributes gives a task its own session, in which a prompt for a password fails instead of hanging unseen.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true}
}

func ownProgram() (string, error) { return os.Executable() }

// killHoldersOf needs Linux's /proc. Elsewhere, a process that has left its task's group lives on, but can never commit.
func killHoldersOf(map[string]bool) {}
