package job

import (
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/command/internal/progress"
	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func newJobStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [JOB]",
		Short: "List the jobs, or show one with its allocations",
		Example: `berth job status
			berth job status -evals web`,
		Args:              cli.Takes(0, 1),
		ValidArgsFunction: cli.Completes(api.SearchJobs),
	}
	cmd.Flags().Bool("short", false, "Show only the job's own fields")
	cmd.Flags().Bool("evals", false, "Show the job's evaluations too")
	cmd.Flags().Bool("all-allocs", false, "Include the allocations of a purged job of the same name")
	cli.AddVerboseFlag(cmd)
	cli.AddFormatFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) error {
		if len(args) == 0 {
			return List(s)
		}
		return Show(s, args)
	})
}

// Report is an entry of "job status -json".
type Report struct {
	*api.JobStub
	Summary     *structs.JobSummary
	Allocations []*api.AllocationStub
	Evaluations []*api.Evaluation
}

func reportOn(s *cli.Session, job *api.JobStub) (report *Report, err error) {
	report = &Report{JobStub: job, Summary: job.JobSummary}
	query := url.Values{"namespace": {job.Namespace}, "reverse": {"true"}, "all": cli.FlagValue(s.Is("all-allocs"))}
	report.Allocations, err = cli.Fetch[[]*api.AllocationStub](s, api.JobPath(job.ID)+"/allocations", query)
	if err != nil {
		return nil, err
	}
	report.Evaluations, err = cli.Fetch[[]*api.Evaluation](s, api.JobPath(job.ID)+"/evaluations", query)
	return report, err
}

func printJobReports(s *cli.Session, jobs ...*api.JobStub) (err error) {
	reports := make([]*Report, len(jobs))
	for i, job := range jobs {
		reports[i], err = reportOn(s, job)
		if err != nil {
			return err
		}
	}
	return s.PrintData(reports)
}

func List(s *cli.Session) error {
	jobs, err := cli.Fetch[[]*api.JobStub](s, "jobs", nil)
	switch {
	case err != nil:
		return err
	case s.WantsData():
		return printJobReports(s, jobs...)
	case len(jobs) == 0:
		s.Linef("No running jobs")
		return nil
	}
	t := cli.Table{{"ID", "Namespace", "Type", "Priority", "Status", "Running", "Waiting", "Submit Date"}}
	for _, job := range jobs {
		running, waiting := 0, 0
		for _, counts := range job.JobSummary.Summary {
			running = running + counts.Running
			waiting = waiting + counts.Queued
		}
		t.Add(job.ID, job.Namespace, jobType(job), job.Priority, jobStatus(job),
			running, waiting, cli.Timestamp(time.Unix(0, job.SubmitTime)))
	}
	if s.Client.Namespace != api.AllNamespaces {
		t.Drop("Namespace")
	}
	s.Table(t)
	return nil
}

func jobStatus(job *api.JobStub) string {
	if job.Stop {
		return job.Status + " (stopped)"
	}
	return job.Status
}

func Show(s *cli.Session, args []string) error {
	job, err := s.FindJob(args[0])
	if err != nil {
		return err
	}
	if s.WantsData() {
		return printJobReports(s, job)
	}
	var head cli.Table
	head.Add("ID", job.ID)
	head.Add("Name", job.Name)
	head.Add("Submit Date", cli.Timestamp(time.Unix(0, job.SubmitTime)))
	head.Add("Type", jobType(job))
	head.Add("Priority", job.Priority)
	head.Add("Datacenters", strings.Join(job.Datacenters, ","))
	head.Add("Namespace", job.Namespace)
	head.Add("Node Pool", job.NodePool)
	head.Add("Status", jobStatus(job))
	s.Fields(head)
	if s.Is("short") {
		return nil
	}
	if err := showNetworkNotes(s, job); err != nil {
		return err
	}
	if job.Periodic || job.ParameterizedJob {
		return showParent(s, job)
	}
	report, err := reportOn(s, job)
	if err != nil {
		return err
	}
	s.Section("Summary", summaryTable(job.JobSummary))
	if s.Is("evals") || s.Verbose {
		s.Section("Evaluations", evalTable(s, report.Evaluations))
	}
	for _, eval := range report.Evaluations {
		if eval.Status == structs.EvalStatusBlocked {
			s.Heading("Placement Failure")
			progress.PrintFailures(s.Printer, eval.FailedTGAllocs)
		}
	}
	s.Section("Ephemeral Disks", s.MissingDataTable(report.Allocations))
	s.Section("Future Rescheduling Attempts", rescheduleTable(s, report.Evaluations))
	if err := showLatestDeployment(s, job.ID); err != nil {
		return err
	}
	s.Section("Allocations", s.AllocTable(report.Allocations))
	return nil
}

// showNetworkNotes says which network policies cover a job, and where they or Connect fall short for it.
func showNetworkNotes(s *cli.Session, job *api.JobStub) error {
	network, err := cli.Fetch[api.JobNetwork](s, "network/"+api.JobPath(job.ID), url.Values{"namespace": {job.Namespace}})
	if apiclient.HasStatus(err, http.StatusNotFound) { // a server of an older release
		return nil
	}
	if err != nil || len(network.Policies)+len(network.Warnings) == 0 {
		return err
	}
	s.Heading("Network")
	if len(network.Policies) > 0 {
		s.Linef("Covered by policy %s", strings.Join(network.Policies, ", "))
	}
	for _, warning := range network.Warnings {
		s.Paintf(cli.Yellow, "Warning: %s", warning)
	}
	return nil
}

func summaryTable(summary *structs.JobSummary) cli.Table {
	t := cli.Table{{"Task Group", "Queued", "Starting", "Running", "Failed", "Complete", "Lost", "Unknown"}}
	for _, name := range cli.SortedKeys(summary.Summary) {
		c := summary.Summary[name]
		t.Add(name, c.Queued, c.Starting, c.Running, c.Failed, c.Complete, c.Lost, c.Unknown)
	}
	return t
}

func rescheduleTable(s *cli.Session, evals []*api.Evaluation) cli.Table {
	t := cli.Table{{"Eval ID", "Eval Time"}}
	for _, eval := range evals {
		if wait := time.Until(eval.WaitUntil); eval.Status == structs.EvalStatusPending && wait > 0 {
			t.Add(s.ID(eval.ID), "in "+wait.Round(time.Second).String())
		}
	}
	return t
}
