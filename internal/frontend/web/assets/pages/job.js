import {go, here, jobPage as jobAddress, nodePage, setting} from '../address.js';
import {allocState, allocTable, currentFirst, timeline} from '../allocations.js';
import {containing, route} from '../api.js';
import {h} from '../dom.js';
import {clock, count, fromNanoseconds, number, shortID} from '../format.js';
import '../log.js';
import {ago, bar, batch, choice, empty, facts, given, heading, link, paged, panel, prose, quiet, search, state, table} from '../parts.js';
import {jobKind, jobState, total} from './jobs.js';

const statuses = ['running', 'pending', 'failed', 'lost', 'complete'];

export const jobPage = (id, namespace = setting('namespace') ?? 'default') => ({
  area: 'jobs',
  title: id,
  watched: {summary: route('job', id, 'summary', {namespace})},

  async load(read, {summary}) {
    if (summary.error) return {};
    const [job, deployment, allocs, explanation] = await Promise.all([
      read(route('job', id, {namespace})),
      read(route('job', id, 'deployment', {namespace})),
      read(route('job', id, 'allocations', {
        namespace, resources: true, task_states: false, reverse: true, filter: allocFilter(), ...batch(),
      })),
      total(summary.value, 'Queued') > 0 ? read(route('job', id, 'explain', {namespace})) : {},
    ]);
    allocs.value &&= currentFirst(allocs.value);
    const chosen = setting('alloc') ?? allocs.value?.[0]?.ID;
    return {job, deployment, allocs, explanation, alloc: chosen && await read(route('allocation', chosen))};
  },

  render: ({summary, job = summary, deployment, allocs, explanation, alloc}) => [
    heading(id, job.value && jobState(job.value, summary.value)),
    given(job, job => [
      facts({
        Name: job.Name !== id && job.Name, Namespace: namespace, Type: jobKind(job), Version: job.Version, Priority: job.Priority,
        'Node pool': job.NodePool, Parent: job.ParentID && link(jobAddress(namespace, job.ParentID), job.ParentID),
        Submitted: ago(fromNanoseconds(job.SubmitTime)),
      }),
      given(explanation, explained => explained?.Groups.filter(group => group.Waiting > 0).map(funnel)),
      isParent(job) ? children(job, summary.value) : [groups(job, summary.value, deployment.value), allocations(allocs, alloc?.value)],
      alloc && given(alloc, details),
    ]),
  ],
});

// allocationPage leads on to the page of the allocation's job.
export const allocationPage = id => ({
  area: 'jobs',
  title: 'Allocation',
  watched: {alloc: route('allocation', id)},
  render: ({alloc}) => [
    heading('Allocation'),
    given(alloc, ({Namespace, JobID}) => queueMicrotask(() => go(jobAddress(Namespace, JobID, id), {replace: true}))),
  ],
});

function allocFilter() {
  const status = statuses.find(status => status === setting('status'));
  const text = containing(setting('search') ?? '', 'ID', 'Name', 'NodeName');
  return [status && `ClientStatus == ${status}`, text && `(${text})`].filter(Boolean).join(' and ') || undefined;
}

function funnel({Name, Waiting, Reasons}, position) {
  const all = Reasons.reduce((sum, step) => sum + step.Nodes, 0);
  let left = all;
  const stage = (ruledOut, ...words) => h('li',
    h('b.left', number(left -= ruledOut)), bar(all, {used: left, out: ruledOut}), h('div', words));
  const step = ({Reason, Nodes, Message, Remedy}) => stage(Nodes,
    h('p', h('b', Reason), Nodes > 0 && quiet(` rules out ${count(Nodes, 'node')}`), ': ', prose(Message)),
    Remedy && h('p.remedy', h('b', 'Remedy'), ' ', prose(Remedy)));
  return panel(`waiting-${position}`, `Why ${count(Waiting, 'replica')} of ${Name} ${Waiting === 1 ? 'waits' : 'wait'}`,
    quiet('Nodes left after each check'),
    Reasons.length ? h('ol.funnel', stage(0, h('p', 'All nodes')), Reasons.map(step))
      : empty('The scheduler has yet to look at the job.'));
}

const isParent = job => job.Periodic || job.ParameterizedJob && !job.Dispatched;

function children(job, {Children}) {
  const {Spec, Specs, TimeZone} = job.Periodic ?? {};
  const origin = job.ParameterizedJob && !job.Dispatched
    ? prose('Each `berth job dispatch` starts one.')
    : ['One is launched at ', [Spec, ...Specs ?? []].filter(Boolean).map((cron, i) => [i > 0 && ' and ', h('code', cron)]),
      ` (${TimeZone || 'UTC'}).`];
  return panel('children', 'Children', link(`/ui/jobs?${new URLSearchParams({search: `${job.ID}/`})}`, 'List them'),
    empty('This job runs nothing itself, but its children do. ', origin),
    h('ul.cards', ['Pending', 'Running', 'Dead'].map(status => h('li', h('h3', status), h('p', count(Children?.[status] ?? 0, 'job'))))));
}

function groups(job, summary, deployment) {
  const tally = (field, tone = 'plain') => group => {
    const n = summary.Summary?.[group.Name]?.[field] ?? 0;
    return n ? h(`span.${tone}`, number(n)) : quiet('0');
  };
  const about = deployment &&
    [quiet(deployment.StatusDescription), state(deployment.Status)];
  return panel('groups', deployment ? `Deployment of version ${deployment.JobVersion}` : 'Groups', about, table(job.TaskGroups, {
    'Group': group => group.Name,
    'Progress.wide': deployment && (group => progress(deployment, deployment.TaskGroups?.[group.Name])),
    'Running.number': tally('Running'),
    'Starting.number': tally('Starting'),
    'Waiting.number': tally('Queued', 'warn'),
    'Failed.number': tally('Failed', 'bad'),
    'Lost.number': tally('Lost', 'bad'),
    'Complete.number': tally('Complete'),
  }));
}

function progress(deployment, group) {
  if (!group) return quiet('Not part of this deployment');
  const {DesiredTotal, PlacedAllocs, HealthyAllocs, UnhealthyAllocs, DesiredCanaries, Promoted} = group;
  const deadline = new Date(group.RequireProgressBy);
  const notes = [
    `${number(PlacedAllocs)} placed`,
    UnhealthyAllocs > 0 && `${number(UnhealthyAllocs)} unhealthy`,
    DesiredCanaries > 0 && (Promoted ? 'promoted' : `canaries: ${group.PlacedCanaries?.length ?? 0} of ${DesiredCanaries}, not promoted`),
    deployment.Status === 'running' && deadline > 0 && `deadline ${clock(deadline)}`,
    deployment.Status === 'running' && group.WaitsForRoom && 'no deadline while it waits for room',
  ];
  return h('div.meter',
    h('div', h('span', `${number(HealthyAllocs)} / ${number(DesiredTotal)} healthy`), quiet(notes.filter(Boolean).join(' · '))),
    bar(DesiredTotal, {good: HealthyAllocs, bad: UnhealthyAllocs, used: PlacedAllocs - HealthyAllocs - UnhealthyAllocs}));
}

function allocations(allocs, chosen) {
  const controls = [search('Find an allocation'), choice('status', 'State', [[undefined, 'All states'], ...statuses.map(s => [s, s])])];
  const show = rows => allocTable(rows, alloc => `${here({alloc: alloc.ID, task: undefined})}#log`, {
    'Version': alloc => alloc.JobVersion,
    'Node': alloc => link(nodePage(alloc.NodeID), alloc.NodeName || shortID(alloc.NodeID)),
  }, {selected: alloc => alloc.ID === chosen?.ID, otherwise: allocFilter() ? 'No allocation matches.' : 'The job has no allocations.'});
  return panel('allocations', 'Allocations', controls, given(allocs, all => paged(all, allocs.next, show)));
}

function details(alloc) {
  const tasks = alloc.Job.TaskGroups.find(group => group.Name === alloc.TaskGroup).Tasks.toSorted((a, b) => !b.Lifecycle - !a.Lifecycle);
  const task = tasks.find(task => task.Name === setting('task')) ?? tasks[0];
  const controls = [
    tasks.length > 1 && choice('task', 'Task', tasks.map(({Name}) => [Name, Name])),
    choice('stream', 'Stream', [[undefined, 'stdout'], ['stderr', 'stderr']]),
  ];
  const problems = [alloc.NetworkError, alloc.ENI?.Problem, alloc.DeploymentStatus?.Cause].filter(Boolean);
  return h('div.split', {key: 'details'},
    panel('events', `Events of ${alloc.Name}`, allocState(alloc),
      problems.map(problem => h('p.problem', prose(problem))), timeline(events(alloc, tasks.length > 1))),
    panel('log', `Log of ${task.Name}`, controls, log(alloc, task.Name)));
}

function events(alloc, nameTasks) {
  const ofTasks = Object.entries(alloc.TaskStates ?? {}).flatMap(([task, {Events}]) => (Events ?? []).map(event => ({
    time: fromNanoseconds(event.Time), title: nameTasks ? `${task}: ${event.Type}` : event.Type,
    detail: event.DisplayMessage, bad: event.FailsTask || event.ExitCode > 0,
  })));
  return [{time: fromNanoseconds(alloc.CreateTime), title: 'Placed', detail: `on ${alloc.NodeName || shortID(alloc.NodeID)}`}, ...ofTasks];
}

function log(alloc, task) {
  const {StartedAt} = alloc.TaskStates?.[task] ?? {};
  if (!(new Date(StartedAt) > 0)) return empty('The task has not started.');
  const type = setting('stream') === 'stderr' ? 'stderr' : 'stdout';
  const src = route('client', 'fs', 'logs', alloc.ID, {task, type, follow: true, plain: true, origin: 'end', offset: 50_000});
  return h('task-log', {key: `${src} ${StartedAt}`, src});
}
