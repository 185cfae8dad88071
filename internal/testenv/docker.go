package testenv

import "os"

// An agent looks for Docker at DOCKER_HOST. In a program that tests, and in all that it starts,
// that is nowhere: a test reaches only a daemon that it started and named.
func init() {
	for _, name := range []string{"DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY", "DOCKER_API_VERSION"} {
		os.Unsetenv(name)
	}
	os.Setenv("DOCKER_HOST", "unix://"+os.DevNull+"/no-docker")
}
