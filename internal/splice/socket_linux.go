//go:build linux && (amd64 || arm64)

package splice

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const directIO = true

// These calls cannot block, so they bypass the scheduler, which would hand the
// processor to another thread during a long copy. recvfrom and sendto also skip
// the file layer that read and write go through.

func receiveNow(fd uintptr, p []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), 0, 0, 0) //nolint:gosec // the kernel gets p with its length
	if errno == unix.EAGAIN {
		return 0, errWouldBlock
	}
	if errno != 0 {
		return 0, os.NewSyscallError("recvfrom", errno)
	}
	return int(n), nil
}

func sendNow(fd uintptr, p []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), unix.MSG_NOSIGNAL, 0, 0) //nolint:gosec // the kernel gets p with its length
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

func sendQueueSize(fd uintptr) int {
	n, _ := unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
	return n
}

func setUnsentLimit(fd uintptr, n int) {
	_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, n)
}
