//go:build !linux

package run

import "syscall"

// processAttributes gives a task its own session. One that outlives a killed driver can never commit.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true}
}
