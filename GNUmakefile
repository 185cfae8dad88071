GOLANGCI_LINT_VERSION := v2.15.0
CNI_PLUGINS_VERSION   := v1.10.0

GOLANGCI_LINT := .build/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
CNI_PLUGINS   := main/bridge main/loopback main/ptp ipam/host-local meta/firewall meta/portmap

# Packages whose goroutines share state run under the race detector. It needs a
# C compiler; without one they run plainly, unless every test is required.
CONCURRENT := agent client fingerprint internal/(frontend/httpapi|transport/rpc|server|ops/simnode)
RACE       ?= $(if $(BERTH_TEST_REQUIRE_ALL)$(filter 1,$(shell go env CGO_ENABLED)),-race)
concurrent := /berth/($(subst $() ,|,$(CONCURRENT)))(/|$$)

# Berth ships without cgo. Checking it that way too lets builds, checks and tests share compiled packages.
pure := CGO_ENABLED=0
# The compiler and the linters spend much of their time collecting garbage.
roomy := GOGC=400 GOMEMLIMIT=3GiB

.PHONY: compile build plugins package demo test test-unit test-e2e simulate chaos policies storms churn fuzz bench bench-peer bench-width bench-release lint generate record-logs surface clean

build: ## ./berth, and the programs that the examples run
	$(pure) go build -o berth .
	$(pure) go build -o .build/hello ./examples/hello
	$(pure) go build -o .build/csi-plugin ./examples/csi-plugin

plugins: $(addprefix .build/cni/,$(notdir $(CNI_PLUGINS))) ## the reference CNI plugins, for CNI_PATH=.build/cni

.build/cni/%:
	$(pure) GOBIN="$(CURDIR)/.build/cni" go install github.com/containernetworking/plugins/plugins/$(filter %/$*,$(CNI_PLUGINS))@$(CNI_PLUGINS_VERSION)

ARCHS ?= amd64 arm64
package: ## archives and Debian packages, in .build/dist
	scripts/package $(ARCHS)

demo: build plugins
	@scripts/demo

compile: ## fill Go's cache with what the tests and the linters share
	$(pure) $(roomy) go build ./...

test: test-unit test-e2e

# Four packages run at once, since the slowest mostly wait. The simulation takes one
# step at a time, so it runs without the race detector, which would only slow it.
test-unit:
	$(pure) go test -p 4 $$(go list ./... | grep -Ev '$(concurrent)|/e2e$$') ./internal/server/planner
	$(if $(RACE),,@echo "There is no C compiler, so the race detector is off.")
	go test -p 4 $(RACE) -skip '^(TestSimulation|TestCalmHistories.*)$$' $$(go list ./... | grep -E '$(concurrent)')

# Go's test cache cannot see the binary that these tests build.
test-e2e:
	$(pure) go test -count=1 -parallel=4 -timeout=20m -v ./e2e

SEEDS ?= 10000
simulate: ## seeded histories of the state machine, the planner and the controllers
	go test -count=1 -timeout=0 ./internal/server/planner -run 'TestSimulation|TestCalmHistories' -seeds $(SEEDS)

chaos: FOR ?= 10m
chaos: ## real agents under kills, pauses, partitions, full disks and damaged logs; SEED=N repeats a schedule
	go test -count=1 -timeout=0 -v ./e2e -run '^TestChaos$$' -chaos $(FOR) -chaos-seed $(or $(SEED),0)

ROUNDS ?= 1000
policies: ## the kernel's verdict against `network check`, for random policies; SEED=N picks them
	go test -count=1 -timeout=0 -v ./client/internal/network -run TestKernelAgreesWithCheck -policy-rounds $(ROUNDS) -policy-seed $(or $(SEED),1)

STORMS ?= 200
storms: ## clusters of servers in one process, under stalls, lost messages and restarts
	go test -count=1 -timeout=0 -parallel=10 ./internal/server/consensus -run TestReplicasAgreeThroughElections -storms $(STORMS)

churn: FOR ?= 20m
churn: .build/bench ## memory, goroutines, descriptors and disk must level off
	$(run-bench) -test.bench=Churn -churn $(FOR)

fuzz: FOR ?= 1m
fuzz: ## each fuzz target in turn
	scripts/fuzz $(FOR)

# All but the codec's run once, since each starts a cluster. It takes root.
BENCH ?= .
TRIES ?= 5
bench: .build/bench
	$(run-bench) -test.bench='$(BENCH)' -tries=$(TRIES)

# These drive a binary from outside. BERTH=PATH takes one that is built, NOMAD= leaves Nomad out,
# ROWS=PATTERN selects rows, and ARGS has further flags, which ARGS=-h lists.
BERTH ?= ./berth
NOMAD ?= nomad
measured := $(if $(filter ./berth,$(BERTH)),build)

bench-peer: $(measured) ## placement beside Nomad: medians, ranges and ratios
	go run ./bench/peer -berth '$(BERTH)' -nomad '$(NOMAD)' -scenario '$(or $(ROWS),all)' $(ARGS)

bench-width: $(measured) ## every feature, small and ten times as large, beside Nomad
	go run ./bench/width -berth '$(BERTH)' -nomad '$(NOMAD)' -rows '$(value ROWS)' $(ARGS)

bench-release: $(measured) ## the headline figures, in turns with the last release
	go run ./bench/release -berth '$(BERTH)' -rows '$(value ROWS)' $(ARGS)

run-bench = cd bench && unshare --net --mount ../.build/bench -test.timeout=0 -test.benchtime=100ms
.build/bench: build
	go test -c -o $@ ./bench

lint: $(GOLANGCI_LINT)
	$(pure) $(roomy) $(GOLANGCI_LINT) run --allow-parallel-runners ./...
	$(pure) $(roomy) go vet ./...
	$(pure) $(roomy) GOOS=darwin go vet -gcflags='all=-l -dwarf=false' ./...
	$(pure) scripts/check-generated

$(GOLANGCI_LINT):
	$(pure) $(roomy) GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

generate:
	go generate ./...

record-logs: ## the Raft logs of this commit's tests, which later releases must replay alike; it takes root and zstd
	$(if $(LEVEL),,$(error set LEVEL to this commit's feature level))
	mkdir -p .build && rm -f .build/logs.jsonl
	BERTH_RECORD_LOGS="$(CURDIR)/.build/logs.jsonl" go test -count=1 ./internal/server/planner -run 'TestSimulation|TestCalm|TestScen' -seeds 40
	BERTH_RECORD_LOGS="$(CURDIR)/.build/logs.jsonl" go test -count=1 ./internal/server ./internal/frontend/httpapi ./command
	BERTH_RECORD_LOGS="$(CURDIR)/.build/logs.jsonl" go test -count=1 ./e2e -run 'FromBothCLIs|TestNomadCLI|Service|TestVolume'
	zstd -19 --long=24 .build/logs.jsonl -o internal/server/state/recording/testdata/level-$(LEVEL).jsonl.zst

surface: ## add new routes, flags and config keys to the lists that may only grow
	go test ./internal/frontend/httpapi ./command ./agent/internal/config -run TestSurfaceOnlyGrows -update-surface

clean:
	rm -rf berth .build
