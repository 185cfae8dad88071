package command

import (
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
)

func newAllocFSCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fs ALLOC [PATH]",
		Short: "List a directory of an allocation's, or print a file",
		Example: `berth alloc fs 5e3a81c2 web/local
			berth alloc fs -f -tail -job web alloc/data/access.log`,
		Args:              takes(1, 2),
		ValidArgsFunction: completesAllocOrJob,
	}
	var choice allocChoice
	var part tailOptions
	choice.addFlags(cmd)
	part.addFlags(cmd)
	cmd.Flags().Bool("stat", false, "Describe the file or directory instead")
	cmd.Flags().Bool("H", false, "Give sizes in bytes")
	addVerboseFlag(cmd)
	return connected(cmd, func(s *session, args []string) error {
		if err := part.settle(cmd); err != nil {
			return err
		}
		alloc, err := choice.find(s, args[0])
		if err != nil {
			return err
		}
		query := url.Values{"path": {append(args, "/")[1]}}
		info, err := fetch[api.FileInfo](s, "client/fs/stat/"+alloc.ID, query)
		switch {
		case err != nil:
			return err
		case s.is("stat"):
			s.table(table{{"Mode", "Size", "Modified Time", "Name", "Content Type"}, append(s.fileRow(info), info.ContentType)})
			return nil
		case !info.IsDir:
			return part.print(s.ctx, remoteText{s.client, "client/fs/stream/" + alloc.ID, query}, s.w)
		}
		entries, err := fetch[[]api.FileInfo](s, "client/fs/ls/"+alloc.ID, query)
		if err != nil {
			return err
		}
		listing := table{{"Mode", "Size", "Modified Time", "Name"}}
		for _, entry := range entries {
			listing = append(listing, s.fileRow(entry))
		}
		s.table(listing)
		return nil
	})
}

func (s *session) fileRow(info api.FileInfo) []string {
	size := byteSize(uint64(info.Size))
	if s.is("H") {
		size = strconv.FormatInt(info.Size, 10)
	}
	if info.IsDir {
		info.Name += "/"
	}
	return []string{info.FileMode, size, timestamp(info.ModTime), info.Name}
}
