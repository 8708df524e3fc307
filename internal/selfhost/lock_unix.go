//go:build unix

package selfhost

import (
	"errors"
	"os"
	"syscall"
)

// tryLock takes a lock that the kernel frees when the process ends, however it ends.
func tryLock(file *os.File) error {
	err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return ErrInUse
	}
	return err
}
