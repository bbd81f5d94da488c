package run

import "syscall"

// processAttributes gives a task its own process group, and has the kernel end it if the driver is killed.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
