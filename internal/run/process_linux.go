package run

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// maxKillPasses bounds the scans of /proc for processes that keep forking, or are slow to die.
const maxKillPasses = 100

// processAttributes gives a task its own session, in which a prompt for a password fails instead of hanging unseen.
// The kernel ends the task's first process if the driver is killed.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
}

// ownProgram gives a path to this program that works even if its file has been replaced or removed.
func ownProgram() (string, error) { return "/proc/self/exe", nil }

// killHoldersOf kills the processes that were started with one of these environment variables. That finds even those that
// have left their task's process group.
func killHoldersOf(variables map[string]bool) {
	for pass, found := 0, len(variables) > 0; found && pass < maxKillPasses; pass++ {
		found = false
		entries, _ := os.ReadDir("/proc")
		for _, entry := range entries {
			pid, err := strconv.Atoi(entry.Name())
			if err != nil {
				continue
			}
			environment, _ := os.ReadFile("/proc/" + entry.Name() + "/environ")
			if slices.ContainsFunc(strings.Split(string(environment), "\x00"), func(v string) bool { return variables[v] }) {
				found = syscall.Kill(pid, syscall.SIGKILL) == nil || found
			}
		}
		time.Sleep(guardRest)
	}
}
