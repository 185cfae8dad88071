package cli

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	"github.com/berth-scheduler/berth/internal/transport/tlsconf"
)

func AddTLSFlags(flags *pflag.FlagSet) {
	flags.String("ca-cert", "", "Trust the authorities in this PEM `file` (BERTH_CACERT)")
	flags.String("ca-path", "", "Trust the authorities in this `directory` (BERTH_CAPATH)")
	flags.String("client-cert", "", "Show the certificate in this `file` (BERTH_CLIENT_CERT)")
	flags.String("client-key", "", "The `file` with the key of -client-cert (BERTH_CLIENT_KEY)")
	flags.String("tls-server-name", "", "Expect this `name` in the agent's certificate (BERTH_TLS_SERVER_NAME)")
	flags.Bool("tls-skip-verify", false, "Accept any certificate, which is unsafe (BERTH_SKIP_VERIFY)")
}

// TLSCaller reads the flags of addTLSFlags, or else their variables.
func TLSCaller(cmd *cobra.Command) (caller tlsconf.Caller, err error) {
	value := func(flag string) string { return accessSetting(cmd, flag) }
	caller = tlsconf.Caller{
		CAFile: value("ca-cert"), CADir: value("ca-path"), CertFile: value("client-cert"), KeyFile: value("client-key"),
		ServerName: value("tls-server-name"),
	}
	if cmd.Flags().Changed("ca-path") && !cmd.Flags().Changed("ca-cert") {
		caller.CAFile = "" // a flag outranks a variable
	}
	if skip := value("tls-skip-verify"); skip != "" {
		caller.SkipVerify, err = strconv.ParseBool(skip)
		if err != nil {
			return caller, fmt.Errorf("BERTH_SKIP_VERIFY or NOMAD_SKIP_VERIFY is %q: set it to true or false", skip)
		}
	}
	return caller, nil
}

// secure sets client up for TLS. An address without a scheme means HTTPS if there is any TLS setting.
func secure(cmd *cobra.Command, client *apiclient.Client) error {
	caller, err := TLSCaller(cmd)
	if err != nil {
		return err
	}
	plain := caller == tlsconf.Caller{}
	switch {
	case strings.Contains(client.Address, "://"):
	case plain:
		client.Address = "http://" + client.Address
	default:
		client.Address = "https://" + client.Address
	}
	if plain {
		return nil
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig, err = caller.Config()
	client.HTTP = &http.Client{Transport: transport}
	return err
}
