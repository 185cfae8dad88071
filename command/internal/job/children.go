package job

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/berth-scheduler/berth/command/internal/cli"
	"github.com/berth-scheduler/berth/command/internal/progress"
	"github.com/berth-scheduler/berth/internal/api"
	apiclient "github.com/berth-scheduler/berth/internal/api/client"
	structs "github.com/berth-scheduler/berth/nomad-structs"
)

// maxChildrenShown is how many of a parent's children "job status" lists, unless it is verbose.
const maxChildrenShown = 25

func newJobDispatchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dispatch JOB [PAYLOAD]",
		Short: "Run an instance of a parameterized job",
		Long: "Run an instance of a parameterized job. PAYLOAD is a file, or - for stdin, of up to 16 KiB.\n" +
			"The progress and the exit codes are those of \"berth job run\".",
		Example: `berth job dispatch -meta customer=42 invoice
			berth job dispatch -idempotency-token upload-7 transcode settings.json`,
		Args:              cli.Takes(1, 2),
		ValidArgsFunction: cli.Completes(api.SearchJobs),
	}
	var request api.JobDispatchRequest
	pairs := cmd.Flags().StringArray("meta", nil, "A `KEY=VALUE` that the job takes; repeatable")
	cmd.Flags().StringVar(&request.IdempotencyToken, "idempotency-token", "",
		"Do nothing if a job that was dispatched with this `token` still exists")
	cmd.Flags().StringVar(&request.IDPrefixTemplate, "id-prefix-template", "", "Put this `text` into the new job's ID")
	cmd.Flags().IntVar(&request.Priority, "priority", 0, "The new job's `priority`, instead of its parent's")
	progress.AddProgressFlags(cmd)
	return cli.Connected(cmd, func(s *cli.Session, args []string) (err error) {
		request.Meta = map[string]string{}
		for _, pair := range *pairs {
			key, value, isPair := strings.Cut(pair, "=")
			if !isPair || !utf8.ValidString(pair) {
				return cli.UsageError(cmd, "-meta takes KEY=VALUE in UTF-8, not %q", pair)
			}
			request.Meta[key] = value
		}
		if len(args) > 1 {
			request.Payload, err = cli.ReadRaw(cmd, args[1])
			if err != nil {
				return err
			}
		}
		request.JobID, err = findParent(s, args[0], "parameterized job", `ParentID == "" and ParameterizedJob`)
		if err != nil {
			return err
		}
		return dispatch(s, request)
	})
}

func dispatch(s *cli.Session, request api.JobDispatchRequest) error {
	var child api.JobDispatchResponse
	if err := s.Client.Put(s.Ctx, api.JobPath(request.JobID)+"/dispatch", nil, request, &child); err != nil {
		return err
	}
	s.Fields(cli.Table{{"Dispatched Job ID", child.DispatchedJobID}})
	if child.EvalID != "" {
		return progress.Follow(s, child.EvalID)
	}
	if request.IdempotencyToken != "" {
		s.Linef("Nothing starts now: the token was used before, or the job is periodic")
	}
	return nil
}

// findParent returns the ID of the one job, of a kind, that has an ID or a prefix.
// A token that may not list jobs can still name one in full.
func findParent(s *cli.Session, prefix, kind, filter string) (string, error) {
	jobs, err := cli.Fetch[[]*api.JobStub](s, "jobs", url.Values{"prefix": {prefix}, "per_page": {"1"}})
	if apiclient.HasStatus(err, http.StatusForbidden) ||
		err == nil && len(jobs) > 0 && jobs[0].ID == prefix && s.Client.Namespace != api.AllNamespaces {
		return prefix, nil
	}
	query := cli.ByPrefix(prefix)
	query.Set("filter", filter+" == true")
	jobs, err = cli.Fetch[[]*api.JobStub](s, "jobs", query)
	if err != nil {
		return "", err
	}
	job, err := cli.Only(jobs, kind, prefix, s.Hint("job status", ""), func(job *api.JobStub) string {
		return job.ID + "  in -namespace " + job.Namespace
	})
	if err != nil {
		return "", err
	}
	s.Client.Namespace = job.Namespace
	return job.ID, nil
}

func newJobPeriodicCommand() *cobra.Command {
	force := &cobra.Command{
		Use:   "force JOB",
		Short: "Launch a periodic job now",
		Long: "Launch a periodic job now, even if it prohibits overlap. Its schedule is unchanged.\n" +
			"The progress and the exit codes are those of \"berth job run\".",
		Example:           "berth job periodic force backup",
		Args:              cli.Takes(1, 1),
		ValidArgsFunction: cli.Completes(api.SearchJobs),
	}
	progress.AddProgressFlags(force)
	return cli.NewGroup("periodic", "Look after periodic jobs", cli.Connected(force, func(s *cli.Session, args []string) error {
		id, err := findParent(s, args[0], "periodic job", "Periodic")
		if err != nil {
			return err
		}
		var result api.JobWriteResponse
		if err := s.Client.Put(s.Ctx, api.JobPath(id)+"/periodic/force", nil, nil, &result); err != nil {
			return err
		}
		s.Linef("Job %q launched", id)
		return progress.Follow(s, result.EvalID)
	}))
}

// jobType tells the jobs that only have children from those that run.
func jobType(job *api.JobStub) string {
	kind := job.Type
	if job.Periodic {
		kind += "/periodic"
	}
	if job.ParameterizedJob {
		kind += "/parameterized"
	}
	return kind
}

// showParent is the rest of "job status" for a periodic or parameterized job.
func showParent(s *cli.Session, stub *api.JobStub) error {
	job, err := cli.Fetch[*structs.Job](s, api.JobPath(stub.ID), nil)
	if err != nil {
		return err
	}
	if periodic := job.Periodic; periodic != nil {
		s.Heading("Periodic Job")
		s.Fields(cli.Table{
			{"Schedule", periodic.Spec + strings.Join(periodic.Specs, "; ")}, {"Time Zone", periodic.TimeZone},
			{"Prohibit Overlap", strconv.FormatBool(periodic.ProhibitOverlap)}, {"Next Launch", describeNextLaunch(job)},
		})
	}
	if rules := job.ParameterizedJob; stub.ParameterizedJob {
		s.Heading("Parameterized Job")
		s.Fields(cli.Table{
			{"Payload", rules.Payload},
			{"Required Metadata", strings.Join(rules.MetaRequired, ", ")}, {"Optional Metadata", strings.Join(rules.MetaOptional, ", ")},
		})
	}
	if counts := stub.JobSummary.Children; counts != nil {
		t := cli.Table{{"Pending", "Running", "Dead"}}
		t.Add(counts.Pending, counts.Running, counts.Dead)
		s.Section("Children", t)
	}
	return showChildren(s, job.ID)
}

func showChildren(s *cli.Session, parentID string) error {
	query := url.Values{"prefix": {parentID + "/"}, "filter": {"ParentID == " + strconv.Quote(parentID)}, "reverse": {"true"}}
	if !s.Verbose {
		query.Set("per_page", strconv.Itoa(maxChildrenShown))
	}
	var children []*api.JobStub
	meta, err := s.Client.Get(s.Ctx, "jobs", query, &children)
	if apiclient.HasStatus(err, http.StatusForbidden) { // the token may read jobs but not list them
		return nil
	}
	t := cli.Table{{"ID", "Status", "Submit Date"}}
	for _, child := range children {
		t.Add(child.ID, jobStatus(child), cli.Timestamp(time.Unix(0, child.SubmitTime)))
	}
	s.Section("Launched Jobs", t)
	if meta.NextToken != "" {
		s.Linef("There are more: add -verbose")
	}
	return err
}

func describeNextLaunch(job *structs.Job) string {
	switch next := job.Periodic.Next(time.Now()); {
	case job.Stop:
		return "none: the job is stopped"
	case job.ParameterizedJob != nil && !job.Dispatched:
		return "none: each dispatched job follows the schedule"
	case next.IsZero():
		return "none: the schedule is disabled or has no time left"
	default:
		return fmt.Sprintf("%s (in %s)", next.Format(time.RFC3339), time.Until(next).Round(time.Second))
	}
}
