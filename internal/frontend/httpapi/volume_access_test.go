package httpapi_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/shoenig/test"

	"github.com/berth-scheduler/berth/internal/api"
	"github.com/berth-scheduler/berth/internal/frontend/httpapi"
)

func TestStorageNeedsItsCapabilities(t *testing.T) {
	t.Parallel()
	server := startServers(t, 1, httpapi.Config{ACLEnabled: true})[0]
	root := bootstrap(t, server.url)
	job := func(volume, task string) string {
		return fmt.Sprintf(`{"Job": {"ID": "j", "TaskGroups": [{"Name": "g", "Volumes": {%s},
			"Tasks": [{"Name": "t", "Driver": "exec", "Config": {"command": "true"} %s}]}]}}`, volume, task)
	}
	const (
		writer      = `namespace "default" { policy = "write" } `
		readPlugins = `plugin { policy = "read" }`
		hostRead    = `host_volume "cert*" { policy = "read" }`
		hostWrite   = `host_volume "cert*" { policy = "write" }`
		csiVolume   = `"v": {"Type": "csi", "Source": "db", "AccessMode": "single-node-writer", "AttachmentMode": "file-system"}`
		readOnly    = `"v": {"Type": "host", "Source": "certs", "ReadOnly": true}`
	)
	for _, c := range []struct{ path, body, tooLittle, enough string }{
		{"jobs", job(csiVolume, ""), writer, writer + readPlugins},
		{"jobs", job(csiVolume, ""), `namespace "default" { capabilities = ["submit-job"] } ` + readPlugins, writer + readPlugins},
		{"jobs", job(readOnly, ""), writer + `host_volume "other" { policy = "write" }`, writer + hostRead},
		{"jobs", job(`"v": {"Type": "host", "Source": "certs"}`, ""), writer + hostRead, writer + hostWrite},
		{
			"jobs",
			job(readOnly, `, "VolumeMounts": [{"Volume": "v", "Destination": "/v", "PropagationMode": "bidirectional"}]`),
			writer + hostRead, writer + hostWrite,
		},
		{"jobs", job("", `, "CSIPluginConfig": {"ID": "p", "Type": "controller"}`), writer + readPlugins,
			`namespace "default" { capabilities = ["submit-job", "csi-register-plugin"] }`},
		{"volume/csi/db", `{"Volumes": [{"ID": "db"}]}`, writer, writer + readPlugins},
		{
			"volume/csi/db/create", `{"Volumes": [{"ID": "db"}, {"ID": "db", "Namespace": "prod"}]}`, writer + readPlugins,
			`namespace "*" { policy = "write" } ` + readPlugins,
		},
	} {
		status, text := send(t, http.MethodPut, server.url+"/v1/"+c.path, c.body, api.HeaderToken, issue(t, root, c.tooLittle).SecretID)
		test.Eq(t, http.StatusForbidden, status, test.Sprint(c.body, text))
		status, text = send(t, http.MethodPut, server.url+"/v1/"+c.path, c.body, api.HeaderToken, issue(t, root, c.enough).SecretID)
		if c.path == "jobs" {
			test.Eq(t, http.StatusOK, status, test.Sprint(c.body, text))
		} else {
			test.StrContains(t, text, "needs a plugin_id")
		}
	}
	// The job's first version had the CSI volume.
	for rules, want := range map[string]int{writer: http.StatusForbidden, writer + readPlugins: http.StatusOK} {
		status, text := send(t, http.MethodPut, server.url+"/v1/job/j/revert", `{"JobVersion": 0}`, api.HeaderToken,
			issue(t, root, rules).SecretID)
		test.Eq(t, want, status, test.Sprint(text))
	}
}
