package selfhost

import (
	"errors"
	"os"
)

func tryLock(*os.File) error { return errors.New("relay serve runs on Linux and macOS only") }
