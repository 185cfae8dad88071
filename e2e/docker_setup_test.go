package e2e

import (
	"fmt"

	"github.com/berth-scheduler/berth/internal/testenv/dockertest"
)

// withDocker starts a Docker daemon on the agent's host, and points the agent at it. Call it before
// the agent starts. The daemon has dockertest.Image, and Import makes others. The settings go into
// the plugin's config block.
func (a *agent) withDocker(settings string) *dockertest.Daemon {
	daemon := dockertest.Start(a.t, a.wrapper...)
	a.configure("docker", fmt.Sprintf("plugin \"docker\" {\nconfig {\nendpoint = %q\n%s\n}\n}", daemon.Host, settings))
	return daemon
}

// containerTask is a task block that runs a shell script in an image. The settings go into its config block.
func containerTask(name, image, script, settings string) string {
	return fmt.Sprintf(`task %q {
		driver       = "docker"
		kill_timeout = "1s"
		config {
		  image   = %q
		  command = "sh"
		  args    = ["-c", %q]
		  %s
		}
		resources {
		  cpu    = 50
		  memory = 32
		}
	}
	`, name, image, script, settings)
}

// serveMark is a script that serves, on port 8080, the name that its image was imported under.
const serveMark = "mkdir /www; cp /mark /www/index.html; trap exit TERM; httpd -f -p 8080 -h /www & wait"
