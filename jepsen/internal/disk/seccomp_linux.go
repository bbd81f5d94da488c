package disk

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// HandOver makes this process's writes and syncs wait for whoever serves the descriptor that it returns.
func HandOver() (listener int, err error) {
	const compare = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // The call's number.
		{Code: compare, K: unix.SYS_PWRITE64, Jt: 3},
		{Code: compare, K: unix.SYS_FSYNC, Jt: 2},
		{Code: compare, K: unix.SYS_FDATASYNC, Jt: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF},
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, err
	}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_TSYNC|unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH,
		uintptr(unsafe.Pointer(&unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})))
	if errno != 0 {
		return 0, fmt.Errorf("disk faults need seccomp's user notifications, of Linux 5.7 or later: %w", errno)
	}
	return int(fd), nil
}

// call and verdict are the kernel's seccomp_notif and seccomp_notif_resp.
type call struct {
	id        uint64
	thread, _ uint32
	number, _ int32
	_         uint64
	args      [6]uint64
}

type verdict struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

func ioctl[T any](fd int, request uintptr, argument *T) syscall.Errno {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(argument)))
	return errno
}

// Serve answers a process's calls until it has exited, and closes its listener.
func (d *Disk) Serve(listener int, exited <-chan struct{}) {
	defer func() { _ = unix.Close(listener) }()
	var syncs sync.WaitGroup
	defer syncs.Wait()
	answer := func(id uint64, errno syscall.Errno) {
		v := verdict{id: id, errno: -int32(errno)}
		if errno == 0 {
			v.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
		}
		_ = ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &v) // The caller may have died.
	}
	for {
		select {
		case <-exited:
			return
		default:
		}
		ready := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		if _, err := unix.Poll(ready, 100); ready[0].Revents&unix.POLLHUP != 0 || err != nil && !errors.Is(err, unix.EINTR) {
			return
		}
		var c call
		if ready[0].Revents&unix.POLLIN == 0 || ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, &c) != 0 {
			continue
		}
		path, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", c.thread, c.args[0])) // It fails only if the caller has died.
		if c.number == unix.SYS_PWRITE64 {
			answer(c.id, d.beforeWrite(path, int64(c.args[3]), int64(c.args[2])))
			continue
		}
		syncs.Go(func() {
			// A signal makes the caller ask again, and its first request must then count for nothing.
			waiting := func() bool { return ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, &c.id) == 0 }
			answer(c.id, d.beforeSync(path, exited, waiting))
		})
	}
}
