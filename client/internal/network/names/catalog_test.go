package names

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/berth-scheduler/berth/internal/resource/directory"
)

// Answers leave out the IPv6 virtual address of a service with a sidecar, so they must know of it.
func TestRegistrationsTellOfConnect(t *testing.T) {
	must.True(t, registrationOf(&directory.Instance{Connect: true}).Route.Connect)
	must.False(t, registrationOf(&directory.Instance{}).Route.Connect)
}
