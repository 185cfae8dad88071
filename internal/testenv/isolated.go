package testenv

import "os"

// isolatedTest names the variable that tells a test binary which test it was
// started for, in namespaces of its own.
const isolatedTest = "BERTH_TEST_ISOLATED"

// Isolated reports whether this is a process that Isolate started.
func Isolated() bool { return os.Getenv(isolatedTest) != "" }
