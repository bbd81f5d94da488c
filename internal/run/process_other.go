//go:build !linux

package run

import "syscall"

// processAttributes gives a task its own process group. One that outlives a killed driver can never commit.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true}
}
