import {jobPage, setting} from '../address.js';
import {containing, route} from '../api.js';
import {h} from '../dom.js';
import {fromNanoseconds, number} from '../format.js';
import {ago, bar, batch, given, heading, link, none, paged, panel, prose, quiet, search, state, table} from '../parts.js';

export const jobsPage = () => ({
  area: 'jobs',
  title: 'Jobs',
  watched: {jobs: route('jobs', {namespace: '*', filter: containing(setting('search') ?? '', 'ID', 'Namespace'), ...batch()})},
  render: ({jobs}) => [
    heading('Jobs'),
    given(jobs, all => panel('jobs', 'Waiting jobs first', search('Find a job'),
      paged(all.toSorted((a, b) => waits(b) - waits(a)), jobs.next, jobTable))),
  ],
});

export const total = (summary, field) => Object.values(summary.Summary ?? {}).reduce((sum, group) => sum + group[field], 0);

const waits = job => total(job.JobSummary, 'Queued') > 0;

export const jobState = (job, summary) => state(job.Stop ? 'stopped' : total(summary, 'Queued') > 0 ? 'waiting' : job.Status);

export const jobKind = job => [job.Type, job.Periodic && ', periodic', job.ParameterizedJob && !job.Dispatched && ', parameterized'];

const jobTable = jobs => table(jobs, {
  'Job': job => link(jobPage(job.Namespace, job.ID), job.ID),
  'Namespace': job => job.Namespace,
  'Type': jobKind,
  'State': job => jobState(job, job.JobSummary),
  'Replicas.gauge': job => replicas(job.JobSummary),
  'Waiting.number': job => waits(job) ? h('b.warn', number(total(job.JobSummary, 'Queued'))) : none(),
  'Submitted.number': job => ago(fromNanoseconds(job.SubmitTime)),
}, {
  key: job => `${job.Namespace}/${job.ID}`,
  otherwise: setting('search') ? 'No job matches.' : prose('There are no jobs yet. Write one with `berth job init`.'),
});

function replicas(summary) {
  const [running, starting, queued] = ['Running', 'Starting', 'Queued'].map(field => total(summary, field));
  const wanted = running + starting + queued;
  return wanted ? h('div.meter', h('div', h('span', `${number(running)} / ${number(wanted)}`), quiet('running')),
    bar(wanted, {good: running, used: starting, warn: queued})) : none();
}
