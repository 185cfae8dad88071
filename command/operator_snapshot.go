package command

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/server/snapshot"
)

func newSnapshotCommand() *cobra.Command {
	return newGroup("snapshot", "Back up and restore the cluster's state",
		newSnapshotSaveCommand(), newSnapshotRestoreCommand(), newSnapshotInspectCommand())
}

func newSnapshotSaveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "save FILE",
		Short: "Save the cluster's state to a file",
		Long: "Save the cluster's state to a file that only its owner can read: it holds secrets.\n" +
			"FILE is created or replaced only once the whole snapshot has arrived and been checked.",
		Example: `berth operator snapshot save backup.snap
			berth operator snapshot save -stale backup.snap`,
		Args:              takes(1, 1),
		ValidArgsFunction: completesFiles,
	}
	addStaleFlag(cmd)
	return connected(cmd, func(s *session, args []string) error {
		// An interruption, too, must remove the unfinished file.
		ctx, stop := signal.NotifyContext(s.ctx, os.Interrupt, syscall.SIGTERM)
		defer stop()
		var meta snapshot.Meta
		err := replaceFile(args[0], func(file *os.File) (err error) {
			if err := s.client.SaveSnapshot(ctx, s.staleQuery(), file); err != nil {
				return err
			}
			meta, err = verifySnapshot(file)
			return err
		})
		if err != nil {
			return fmt.Errorf("nothing was saved to %s: %w", args[0], err)
		}
		s.linef("Saved and verified the state at index %d in %s", meta.Index, args[0])
		return nil
	})
}

// verifySnapshot checks a file's checksums, and leaves it rewound.
func verifySnapshot(file *os.File) (snapshot.Meta, error) {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return snapshot.Meta{}, err
	}
	meta, err := snapshot.Verify(file)
	if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	return meta, err
}

func newSnapshotRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Replace the cluster's state with a saved one",
		Long: "Replace the cluster's state, ACL tokens included, with a saved one.\n" +
			"Each node then reports what it really holds before it takes new work.\nA damaged file changes nothing.",
		Example:           "berth operator snapshot restore backup.snap",
		Args:              takes(1, 1),
		ValidArgsFunction: completesFiles,
	}
	return connected(cmd, func(s *session, args []string) error {
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		// The server checks too, but only after the upload. A pipe can be read only once.
		if info, err := file.Stat(); err == nil && info.Mode()&fs.ModeNamedPipe == 0 {
			if _, err := verifySnapshot(file); err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
		}
		if err := s.client.RestoreSnapshot(s.ctx, file); err != nil {
			return err
		}
		s.linef("Restored the state from %s", args[0])
		return nil
	})
}

func newSnapshotInspectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "inspect FILE",
		Short:             "Check a snapshot and count what is in it; needs no cluster",
		Example:           "berth operator snapshot inspect backup.snap",
		Args:              takes(1, 1),
		ValidArgsFunction: completesFiles,
		RunE:              func(cmd *cobra.Command, args []string) error { return inspectSnapshot(newSession(cmd), args[0]) },
	}
	addFormatFlags(cmd)
	return cmd
}

func inspectSnapshot(s *session, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	contents, err := snapshot.Inspect(file)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if s.wantsData() {
		return s.printData(contents)
	}
	var head table
	head.add("Cluster ID", contents.ClusterID)
	head.add("Index", contents.Meta.Index)
	head.add("Term", contents.Meta.Term)
	head.add("Saved By", "Berth v"+contents.Meta.BerthVersion)
	head.add("Feature Level", contents.FeatureLevel)
	head.add("State Size", count(int(contents.Meta.Size), "byte"))
	s.fields(head)
	counts := table{{"Type", "Count"}}
	for _, kind := range contents.Stats {
		counts.add(kind.Name, kind.Count)
	}
	s.section("Contents", counts)
	return nil
}
