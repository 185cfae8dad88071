package command

import (
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/internal/api"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

func newJobStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [JOB]",
		Short: "List the jobs, or show one with its allocations",
		Example: `berth job status
			berth job status -evals web`,
		Args:              takes(0, 1),
		ValidArgsFunction: completes(api.SearchJobs),
	}
	cmd.Flags().Bool("short", false, "Show only the job's own fields")
	cmd.Flags().Bool("evals", false, "Show the job's evaluations too")
	cmd.Flags().Bool("all-allocs", false, "Include the allocations of a purged job of the same name")
	addVerboseFlag(cmd)
	addFormatFlags(cmd)
	return connected(cmd, func(s *session, args []string) error {
		if len(args) == 0 {
			return listJobs(s)
		}
		return showJob(s, args)
	})
}

// jobReport is an entry of "job status -json".
type jobReport struct {
	*api.JobStub
	Summary     *structs.JobSummary
	Allocations []*api.AllocationStub
	Evaluations []*api.Evaluation
}

func (s *session) reportOn(job *api.JobStub) (report *jobReport, err error) {
	report = &jobReport{JobStub: job, Summary: job.JobSummary}
	query := url.Values{"namespace": {job.Namespace}, "reverse": {"true"}, "all": flagValue(s.is("all-allocs"))}
	report.Allocations, err = fetch[[]*api.AllocationStub](s, api.JobPath(job.ID)+"/allocations", query)
	if err != nil {
		return nil, err
	}
	report.Evaluations, err = fetch[[]*api.Evaluation](s, api.JobPath(job.ID)+"/evaluations", query)
	return report, err
}

func (s *session) printJobReports(jobs ...*api.JobStub) (err error) {
	reports := make([]*jobReport, len(jobs))
	for i, job := range jobs {
		reports[i], err = s.reportOn(job)
		if err != nil {
			return err
		}
	}
	return s.printData(reports)
}

func listJobs(s *session) error {
	jobs, err := fetch[[]*api.JobStub](s, "jobs", nil)
	switch {
	case err != nil:
		return err
	case s.wantsData():
		return s.printJobReports(jobs...)
	case len(jobs) == 0:
		s.linef("No running jobs")
		return nil
	}
	t := table{{"ID", "Namespace", "Type", "Priority", "Status", "Running", "Waiting", "Submit Date"}}
	for _, job := range jobs {
		running, waiting := 0, 0
		for _, counts := range job.JobSummary.Summary {
			running = running + counts.Running
			waiting = waiting + counts.Queued
		}
		t.add(job.ID, job.Namespace, jobType(job), job.Priority, jobStatus(job), running, waiting, timestamp(time.Unix(0, job.SubmitTime)))
	}
	if s.client.Namespace != api.AllNamespaces {
		t.drop("Namespace")
	}
	s.table(t)
	return nil
}

func jobStatus(job *api.JobStub) string {
	if job.Stop {
		return job.Status + " (stopped)"
	}
	return job.Status
}

func showJob(s *session, args []string) error {
	job, err := s.findJob(args[0])
	if err != nil {
		return err
	}
	if s.wantsData() {
		return s.printJobReports(job)
	}
	var head table
	head.add("ID", job.ID)
	head.add("Name", job.Name)
	head.add("Submit Date", timestamp(time.Unix(0, job.SubmitTime)))
	head.add("Type", jobType(job))
	head.add("Priority", job.Priority)
	head.add("Datacenters", strings.Join(job.Datacenters, ","))
	head.add("Namespace", job.Namespace)
	head.add("Node Pool", job.NodePool)
	head.add("Status", jobStatus(job))
	s.fields(head)
	if s.is("short") {
		return nil
	}
	if job.Periodic || job.ParameterizedJob {
		return s.showParent(job)
	}
	report, err := s.reportOn(job)
	if err != nil {
		return err
	}
	s.section("Summary", summaryTable(job.JobSummary))
	if s.is("evals") || s.verbose {
		s.section("Evaluations", s.evalTable(report.Evaluations))
	}
	for _, eval := range report.Evaluations {
		if eval.Status == structs.EvalStatusBlocked {
			s.heading("Placement Failure")
			s.failures(eval.FailedTGAllocs)
		}
	}
	s.section("Future Rescheduling Attempts", s.rescheduleTable(report.Evaluations))
	if err := s.showLatestDeployment(job.ID); err != nil {
		return err
	}
	s.section("Allocations", s.allocTable(report.Allocations))
	return nil
}

func summaryTable(summary *structs.JobSummary) table {
	t := table{{"Task Group", "Queued", "Starting", "Running", "Failed", "Complete", "Lost", "Unknown"}}
	for _, name := range sortedKeys(summary.Summary) {
		c := summary.Summary[name]
		t.add(name, c.Queued, c.Starting, c.Running, c.Failed, c.Complete, c.Lost, c.Unknown)
	}
	return t
}

func (s *session) rescheduleTable(evals []*api.Evaluation) table {
	t := table{{"Eval ID", "Eval Time"}}
	for _, eval := range evals {
		if wait := time.Until(eval.WaitUntil); eval.Status == structs.EvalStatusPending && wait > 0 {
			t.add(s.id(eval.ID), "in "+wait.Round(time.Second).String())
		}
	}
	return t
}

func (s *session) allocTable(allocs []*api.AllocationStub) table {
	t := table{{"ID", "Node ID", "Task Group", "Version", "Desired", "Status", "Created", "Modified"}}
	for _, a := range allocs {
		t.add(s.id(a.ID), s.id(a.NodeID), a.TaskGroup, a.JobVersion, a.DesiredStatus, a.ClientStatus, s.when(a.CreateTime), s.when(a.ModifyTime))
	}
	return t
}
