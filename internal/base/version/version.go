// Package version names this build.
package version

// Number is Berth's version. A release sets it with -ldflags -X.
var Number = "0.1.0-dev"

// Nomad is the Nomad release whose job files and API Berth follows. Nodes
// report it as nomad.version, on which existing jobs place constraints.
const Nomad = "1.11.3"
