//go:build linux

package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net/http"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/berth-scheduler/berth/bench/internal/rig"
)

// watcherSuite has more and more callers wait for changes.
var watcherSuite = suite{
	name: "watchers", small: 50, unit: "callers that wait",
	build: func(b *bench) {
		b.addNodes(50)
		b.keep(rig.Placed, b.newJob(1))
	},
	rows: []row{
		{"events/one-job-to-all", linear | once, func(b *bench) {
			streams := b.subscribe("topic=Job")
			b.eachChange(func(job rig.Job) {
				b.put("jobs", job.Request())
				b.allSee(streams, job.Version)
			})
		}},
		{"events/placements-to-all", linear | once, func(b *bench) {
			streams := b.subscribe("topic=Allocation")
			b.eachChange(func(job rig.Job) {
				job.Count = 10
				b.put("jobs", job.Request())
				var names []string
				for i := range job.Count {
					names = append(names, fmt.Sprintf("%s.app[%d]", job.ID, i))
				}
				b.allSee(streams, names...)
			})
		}},
		{"events/a-job-that-none-follows", once, func(b *bench) {
			b.subscribe("topic=Job:" + b.jobs[0].ID)
			b.eachChange(func(job rig.Job) { b.submit(rig.Placed, job) })
		}},
		{"http/one-change-to-all", linear | few, func(b *bench) {
			job := b.newJob(0)
			b.evaluated(b.put("jobs", job.Request()))
			job.Version = b.name()
			waiting := b.block("job/"+job.ID, job.Version)
			b.time(func() {
				b.put("jobs", job.Request())
				b.must(waiting.Wait())
			})
		}},
		{"http/a-job-that-none-follows", once, func(b *bench) {
			b.block("job/"+b.jobs[0].ID, "") // they end with the row
			b.eachChange(func(job rig.Job) { b.submit(rig.Placed, job) })
		}},
	},
}

// eachChange times some work with each of ten new jobs, for a row whose callers take long to gather.
func (b *bench) eachChange(work func(rig.Job)) {
	for range 10 {
		job := b.newJob(1)
		b.time(func() { work(job) })
	}
}

// subscribe opens streams that last as long as the row.
func (b *bench) subscribe(query string) []*bufio.Reader {
	route := "event/stream?" + query
	streams := make([]*bufio.Reader, b.size)
	b.each(b.size, func(_ context.Context, i int) error {
		response, err := b.Open(b.ctx, http.MethodGet, route, nil) //nolint:bodyclose // the row's context closes it
		if err == nil {
			streams[i] = bufio.NewReader(response.Body)
		}
		return err
	})
	b.Settle(b.ctx, patience)
	return streams
}

// allSee reads each stream until it has sent some texts.
func (b *bench) allSee(streams []*bufio.Reader, texts ...string) {
	b.must(rig.Each(b.ctx, len(streams), len(streams), func(_ context.Context, i int) error {
		for missing := slices.Clone(texts); len(missing) > 0; {
			frame, err := streams[i].ReadBytes('\n')
			if err != nil {
				return err
			}
			missing = slices.DeleteFunc(missing, func(text string) bool { return bytes.Contains(frame, []byte(text)) })
		}
		return nil
	}))
}

// block starts queries that wait for a route's next answer, which must have a text.
func (b *bench) block(route, text string) *errgroup.Group {
	ctx := b.ctx // the queries may outlast the row
	route = rig.With(route, "index", b.get(route).Index())
	var waiting errgroup.Group
	for range b.size {
		waiting.Go(func() error {
			r, err := b.Get(ctx, route, nil)
			if err == nil && !bytes.Contains(r.Body, []byte(text)) {
				err = fmt.Errorf("%s woke with an old answer", route)
			}
			return err
		})
	}
	b.Settle(ctx, patience)
	return &waiting
}
