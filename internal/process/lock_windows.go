package process

import (
	"errors"
	"os"
)

var errWindows = errors.New("a private database is not supported on Windows: use WSL")

// TryLock always fails on Windows, where only the client commands work.
func TryLock(*os.File) error { return errWindows }

func unlock(*os.File) error { return errWindows }
