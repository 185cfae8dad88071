package operator

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/server/snapshot"
)

func newSnapshotCommand() *cobra.Command {
	return cli.NewGroup("snapshot", "Back up and restore the cluster's state",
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
		Args:              cli.Takes(1, 1),
		ValidArgsFunction: cli.CompletesFiles,
	}
	addStaleFlag(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		// An interruption, too, must remove the unfinished file.
		ctx, stop := signal.NotifyContext(s.Ctx, os.Interrupt, syscall.SIGTERM)
		defer stop()
		var meta snapshot.Meta
		err := cli.ReplaceFile(args[0], func(file *os.File) (err error) {
			if err := s.Client.SaveSnapshot(ctx, staleQuery(s), file); err != nil {
				return err
			}
			meta, err = verifySnapshot(file)
			return err
		})
		if err != nil {
			return fmt.Errorf("nothing was saved to %s: %w", args[0], err)
		}
		s.Linef("Saved and verified the state at index %d in %s", meta.Index, args[0])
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
		Args:              cli.Takes(1, 1),
		ValidArgsFunction: cli.CompletesFiles,
	}
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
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
		if err := s.Client.RestoreSnapshot(s.Ctx, file); err != nil {
			return err
		}
		s.Linef("Restored the state from %s", args[0])
		return nil
	})
}

func newSnapshotInspectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "inspect FILE",
		Short:             "Check a snapshot and count what is in it; needs no cluster",
		Example:           "berth operator snapshot inspect backup.snap",
		Args:              cli.Takes(1, 1),
		ValidArgsFunction: cli.CompletesFiles,
		RunE:              func(cmd *cobra.Command, args []string) error { return inspectSnapshot(cli.NewSession(cmd), args[0]) },
	}
	cli.AddFormatFlags(cmd)
	return cmd
}

func inspectSnapshot(s *cli.Session, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	contents, err := snapshot.Inspect(file)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if s.WantsData() {
		return s.PrintData(contents)
	}
	var head cli.Table
	head.Add("Cluster ID", contents.ClusterID)
	head.Add("Index", contents.Meta.Index)
	head.Add("Term", contents.Meta.Term)
	head.Add("Saved By", "Berth v"+contents.Meta.BerthVersion)
	head.Add("Feature Level", contents.FeatureLevel)
	head.Add("State Size", cli.Count(int(contents.Meta.Size), "byte"))
	s.Fields(head)
	counts := cli.Table{{"Type", "Count"}}
	for _, kind := range contents.Stats {
		counts.Add(kind.Name, kind.Count)
	}
	s.Section("Contents", counts)
	return nil
}
