package selfhost

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

const draftPrefix = ".draft-"

// writeWhole replaces path durably and in one step, readable by its owner alone.
func writeWhole(path string, data []byte) error {
	draft, err := os.CreateTemp(filepath.Dir(path), draftPrefix)
	if err != nil {
		return err
	}
	_, err = draft.Write(data)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// exists is also true of a file that cannot be looked at, so that the caller
// goes on to read it and reports why.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
