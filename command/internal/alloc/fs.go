package alloc

import (
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/dustin/go-humanize"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
)

func FSCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fs ALLOC [PATH]",
		Short: "List a directory of an allocation's, or print a file",
		Example: `berth alloc fs 5e3a81c2 web/local
			berth alloc fs -f -tail -job web alloc/data/access.log`,
		Args:              cli.Takes(1, 2),
		ValidArgsFunction: completesAllocOrJob,
	}
	var choice Choice
	var part tailOptions
	choice.addFlags(cmd)
	part.addFlags(cmd)
	cmd.Flags().Bool("stat", false, "Describe the file or directory instead")
	cmd.Flags().Bool("H", false, "Give sizes in bytes")
	cli.AddVerboseFlag(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		if err := part.settle(cmd); err != nil {
			return err
		}
		alloc, err := choice.Find(s, args[0])
		if err != nil {
			return err
		}
		query := url.Values{"path": {append(args, "/")[1]}}
		info, err := cli.Fetch[api.FileInfo](s, "client/fs/stat/"+alloc.ID, query)
		switch {
		case err != nil:
			return err
		case s.Is("stat"):
			s.Table(cli.Table{{"Mode", "Size", "Modified Time", "Name", "Content Type"}, append(fileRow(s, info), info.ContentType)})
			return nil
		case !info.IsDir:
			return part.print(s.Ctx, remoteText{s.Client, "client/fs/stream/" + alloc.ID, query}, s.Out)
		}
		entries, err := cli.Fetch[[]api.FileInfo](s, "client/fs/ls/"+alloc.ID, query)
		if err != nil {
			return err
		}
		listing := cli.Table{{"Mode", "Size", "Modified Time", "Name"}}
		for _, entry := range entries {
			listing = append(listing, fileRow(s, entry))
		}
		s.Table(listing)
		return nil
	})
}

func fileRow(s *cli.Session, info api.FileInfo) []string {
	size := humanize.IBytes(uint64(info.Size))
	if s.Is("H") {
		size = strconv.FormatInt(info.Size, 10)
	}
	if info.IsDir {
		info.Name += "/"
	}
	return []string{info.FileMode, size, cli.Timestamp(info.ModTime), info.Name}
}
