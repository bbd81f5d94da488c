package run

import "syscall"

// processAttributes gives a task its own session, in which a prompt for a password fails instead of hanging unseen.
// The kernel ends the task if the driver is killed.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
}
