package probe

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"

	"github.com/berth-scheduler/berth/internal/resource/cni"
)

const (
	// statusInterval is the pause after an answer. One pass asks and the next takes the answer, so a plugin runs once a second.
	statusInterval = 250 * time.Millisecond
	// referenceStatusInterval is for the reference plugins, whose needs the other probes follow without running them.
	referenceStatusInterval = 30 * time.Second
	// wordingInterval is how long a plugin's complaint keeps its words, which may hold a time or a counter.
	wordingInterval = time.Minute
)

// statuses asks plugins for CNI 1.1's STATUS, in the background.
type statuses struct {
	// current holds what this pass has asked for, and previous what the last one has.
	current, previous map[statusKey]*pluginStatus
}

type statusKey struct{ network, config string }

type pluginStatus struct {
	problem    string
	wordedAt   time.Time
	answeredAt time.Time
	pending    <-chan string
}

// nextPass forgets the plugins about which the last pass did not ask.
func (s *statuses) nextPass() { s.previous, s.current = s.current, map[statusKey]*pluginStatus{} }

// problems returns the latest complaints of a network's plugins. It waits for a first answer until wait ends.
func (s *statuses) problems(ctx, wait context.Context, network *cni.Network, path []string, fresh bool) []string {
	if !network.HasStatus() {
		return nil
	}
	var problems []string
	for _, plugin := range network.Plugins {
		key := statusKey{network.Name, string(plugin.Bytes)}
		status, known := s.previous[key]
		if !known {
			status = &pluginStatus{problem: fmt.Sprintf("CNI plugin %q has not answered STATUS yet", plugin.Network.Type)}
		}
		s.current[key] = status
		interval := statusInterval
		if cni.IsReference(plugin) && status.problem == "" {
			interval = referenceStatusInterval
		}
		if status.pending == nil && (fresh || time.Since(status.answeredAt) > interval) {
			answer := make(chan string, 1)
			go func() { answer <- askStatus(ctx, network, plugin, path) }()
			status.pending = answer
		}
		if status.pending != nil && (fresh || !known) {
			select {
			case problem := <-status.pending:
				status.accept(problem)
			case <-wait.Done():
			}
		}
		select {
		case problem := <-status.pending:
			status.accept(problem)
		default:
		}
		if status.problem != "" {
			problems = append(problems, status.problem)
		}
	}
	return problems
}

func (s *pluginStatus) accept(problem string) {
	s.pending, s.answeredAt = nil, time.Now()
	if problem == "" || s.problem == "" || time.Since(s.wordedAt) > wordingInterval {
		s.problem, s.wordedAt = problem, time.Now()
	}
}

func askStatus(ctx context.Context, network *cni.Network, plugin *libcni.PluginConfig, path []string) string {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	list := *network.NetworkConfigList
	list.Plugins = []*libcni.PluginConfig{plugin}
	err := libcni.NewCNIConfig(path, &cni.Exec{}).GetStatusNetworkList(ctx, &list)
	refusal, _ := errors.AsType[*types.Error](err)
	// A plugin may claim 1.1.0 and yet not know the command.
	if err == nil || refusal != nil && refusal.Code == types.ErrInvalidEnvironmentVariables {
		return ""
	}
	return fmt.Sprintf("CNI plugin %q is not ready: %.500v", plugin.Network.Type, err)
}
