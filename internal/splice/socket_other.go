//go:build !darwin && !(linux && (amd64 || arm64))

package splice

import "errors"

// Here every Conn uses ordinary blocking reads and writes, so no socket exists
// to call the functions below.
const directIO = false

func receiveNow(uintptr, []byte) (int, error) { return 0, errors.ErrUnsupported }
func sendNow(uintptr, []byte) (int, error)    { return 0, errors.ErrUnsupported }
func sendQueueSize(uintptr) int               { return 0 }
func setUnsentLimit(uintptr, int)             {}
