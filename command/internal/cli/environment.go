package cli

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	apiclient "github.com/berth-scheduler/berth/internal/api/client"
)

// accessVariables say where a cluster is and how to get in, by flag. They are read all
// under BERTH_ or all under NOMAD_, so that one cluster's token never goes to the other.
var accessVariables = map[string]string{
	"address": "ADDR", "token": "TOKEN", "ca-cert": "CACERT", "ca-path": "CAPATH", "client-cert": "CLIENT_CERT", "client-key": "CLIENT_KEY",
	"tls-server-name": "TLS_SERVER_NAME", "tls-skip-verify": "SKIP_VERIFY",
}

// Setting returns the environment's BERTH_name, or else its NOMAD_name.
func Setting(name string) string {
	if value := os.Getenv("BERTH_" + name); value != "" {
		return value
	}
	return os.Getenv("NOMAD_" + name)
}

// isGiven reports whether a flag outranks its variable. An empty one turns a TLS setting off.
func isGiven(cmd *cobra.Command, flag string) bool {
	return cmd.Flags().Changed(flag) && (cmd.Flag(flag).Value.String() != "" || flag != "address" && flag != "token")
}

// accessVariablesSet returns the names of those under a prefix that are set, and that no flag outranks.
func accessVariablesSet(cmd *cobra.Command, prefix string) (names []string) {
	for flag, name := range accessVariables {
		if os.Getenv(prefix+name) != "" && !isGiven(cmd, flag) {
			names = append(names, prefix+name)
		}
	}
	slices.Sort(names)
	return names
}

func accessPrefix(cmd *cobra.Command) string {
	if os.Getenv("BERTH_ADDR") != "" || len(accessVariablesSet(cmd, "BERTH_")) > 0 {
		return "BERTH_"
	}
	return "NOMAD_"
}

// accessSetting returns one of the flags in accessVariables, or else its variable.
func accessSetting(cmd *cobra.Command, flag string) string {
	if isGiven(cmd, flag) {
		return cmd.Flag(flag).Value.String()
	}
	return os.Getenv(accessPrefix(cmd) + accessVariables[flag])
}

// checkAddress refuses to guess between NOMAD_ADDR and the default.
func checkAddress(cmd *cobra.Command) error {
	if accessSetting(cmd, "address") != "" || !slices.Contains(accessVariablesSet(cmd, "NOMAD_"), "NOMAD_ADDR") {
		return nil
	}
	return fmt.Errorf("NOMAD_ADDR is not used together with %s, since it may name another cluster: set BERTH_ADDR too",
		strings.Join(accessVariablesSet(cmd, "BERTH_"), ", "))
}

// explainUnusedVariables adds to a failure to get in the NOMAD_ variables that were passed over.
func explainUnusedVariables(cmd *cobra.Command, err error) error {
	if _, unreached := errors.AsType[*apiclient.UnreachableError](err); !unreached && !apiclient.HasStatus(err, http.StatusForbidden) ||
		accessPrefix(cmd) != "BERTH_" {
		return err
	}
	unused := slices.DeleteFunc(accessVariablesSet(cmd, "NOMAD_"), func(name string) bool {
		return name == "NOMAD_ADDR" || os.Getenv("BERTH_"+strings.TrimPrefix(name, "NOMAD_")) != ""
	})
	if len(unused) == 0 {
		return err
	}
	return fmt.Errorf("%w\nThe address, token and TLS settings come from BERTH_ variables here, and not from %s: if that is for this cluster, set the BERTH_ twin",
		err, strings.Join(unused, ", "))
}

const IntroTokenSetting = "CLIENT_INTRO_TOKEN"
