package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/base/textfile"
)

func CompletesFiles(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return nil, cobra.ShellCompDirectiveDefault
}

func IsFile(argument string) bool {
	info, err := os.Stat(argument)
	return argument == "-" || err == nil && !info.IsDir()
}

// ReadInput returns the text of a file or, for "-", of stdin, and its name for errors.
func ReadInput(cmd *cobra.Command, path string) (name string, text []byte, err error) {
	if path == "-" {
		text, err = textfile.ReadFrom("<stdin>", cmd.InOrStdin())
		return "<stdin>", text, err
	}
	text, err = textfile.Read(path)
	return path, text, err
}

// maxRawInput is far above what a server takes as an item or a payload.
const maxRawInput = 1 << 20

// ReadRaw returns a file, or for - stdin, byte for byte.
func ReadRaw(cmd *cobra.Command, path string) ([]byte, error) {
	input := cmd.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		input = file
	}
	raw, err := io.ReadAll(io.LimitReader(input, maxRawInput+1))
	if len(raw) > maxRawInput {
		return nil, fmt.Errorf("%s is larger than %d MiB: have the task fetch it as an artifact instead", path, maxRawInput>>20)
	}
	return raw, err
}

func WriteNewFile(path string, text []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s already exists: name another file", path)
	}
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	return errors.Join(err, file.Close())
}

// ReplaceFile gives path what fill writes, once that has succeeded and is on disk.
func ReplaceFile(path string, fill func(*os.File) error) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("it is not a regular file: name one")
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	file, err := os.CreateTemp(dir.Name(), ".berth-unfinished-")
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot write in %s: %w", dir.Name(), cause.Err)
	} else if err != nil {
		return err
	}
	err = errors.Join(fill(file), file.Sync(), file.Close())
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return dir.Sync()
}
