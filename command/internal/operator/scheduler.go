package operator

import (
	"errors"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/internal/api"
)

const schedulerPath = "operator/scheduler/configuration"

func newSchedulerCommand() *cobra.Command {
	return cli.NewGroup("scheduler", "Say which jobs may preempt others, and whether memory is oversubscribed",
		newSchedulerGetCommand(), newSchedulerSetCommand())
}

// preemptionSettings returns the switches by type of job.
func preemptionSettings(config *api.PreemptionConfig) map[string]*bool {
	return map[string]*bool{
		"batch": &config.BatchSchedulerEnabled, "service": &config.ServiceSchedulerEnabled,
		"sysbatch": &config.SysBatchSchedulerEnabled, "system": &config.SystemSchedulerEnabled,
	}
}

func newSchedulerGetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "get-config",
		Short:   "Show the scheduler's settings",
		Example: "berth operator scheduler get-config",
		Args:    cli.Takes(0, 0),
	}
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, _ []string) error {
		answer, err := cli.Fetch[api.SchedulerConfigurationResponse](s, schedulerPath, nil)
		if err != nil {
			return err
		}
		if s.WantsData() {
			return s.PrintData(answer)
		}
		var t cli.Table
		settings := preemptionSettings(&answer.SchedulerConfig.PreemptionConfig)
		for _, jobType := range cli.SortedKeys(settings) {
			t.Add("Preemption by "+jobType+" jobs", *settings[jobType])
		}
		t.Add("Memory Oversubscription", answer.SchedulerConfig.MemoryOversubscriptionEnabled)
		t.Add("Modify Index", answer.SchedulerConfig.ModifyIndex)
		s.Fields(t)
		return nil
	})
}

func newSchedulerSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "set-config", Short: "Change the scheduler's settings",
		Example: "berth operator scheduler set-config -preempt-service-scheduler=true", Args: cli.Takes(0, 0),
	}
	flagOf := func(jobType string) string { return "preempt-" + jobType + "-scheduler" }
	for jobType := range preemptionSettings(&api.PreemptionConfig{}) {
		cmd.Flags().Bool(flagOf(jobType), false, "Whether "+jobType+" jobs may preempt")
	}
	const oversubscription = "memory-oversubscription"
	cmd.Flags().Bool(oversubscription, false, "Whether a task may use more memory than it reserves")
	return cli.Connected(cmd, func(s *cli.Session, _ []string) error {
		answer, err := cli.Fetch[api.SchedulerConfigurationResponse](s, schedulerPath, nil)
		if err != nil {
			return err
		}
		config, given := answer.SchedulerConfig, false
		for jobType, setting := range preemptionSettings(&config.PreemptionConfig) {
			if cmd.Flags().Changed(flagOf(jobType)) {
				*setting = s.Is(flagOf(jobType))
				given = true
			}
		}
		if cmd.Flags().Changed(oversubscription) {
			config.MemoryOversubscriptionEnabled = s.Is(oversubscription)
			given = true
		}
		if !given {
			return cli.UsageError(cmd, "say what to change, as with -%s=true", flagOf("service"))
		}
		var result api.SchedulerSetResponse
		if err := s.Client.Put(s.Ctx, schedulerPath, url.Values{"cas": {strconv.FormatUint(config.ModifyIndex, 10)}},
			config, &result); err != nil {
			return err
		}
		if !result.Updated {
			return errors.New("someone else changed the settings meanwhile: try again")
		}
		s.Linef("Scheduler configuration updated")
		return nil
	})
}
