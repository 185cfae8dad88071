package command

import (
	"net/url"

	"github.com/spf13/cobra"
)

// newStatusCommand answers to both of Nomad's names: "namespace status" and "node pool info".
func (k scopeKind) newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "status NAME", Aliases: []string{"info"}, Short: "Show a " + k.noun + " with its meta",
		Example: "berth " + k.noun + " status prod", Args: takes(1, 1), ValidArgsFunction: completes(k.searchKind),
	}
	addFormatFlags(cmd)
	return connected(cmd, func(s *session, args []string) error {
		found, err := fetch[scope](s, k.itemPath+url.PathEscape(args[0]), nil)
		if err != nil {
			return err
		}
		if s.wantsData() {
			return s.printData(found)
		}
		s.fields(table{{"Name", found.Name}, {"Description", found.Description}})
		s.mapSection("Meta", found.Meta)
		return nil
	})
}
