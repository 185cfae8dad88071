// Shows allocations, for the pages of a job and of a node.

import {h} from './dom.js';
import {byName, clock, fromNanoseconds, shortID} from './format.js';
import {ago, link, none, quiet, state, table} from './parts.js';

const isCurrent = alloc => ['pending', 'running', 'unknown'].includes(alloc.ClientStatus);

export const currentFirst = allocs =>
  allocs.toSorted((a, b) => isCurrent(b) - isCurrent(a) || (isCurrent(a) ? byName(a.Name, b.Name) : 0) || b.CreateIndex - a.CreateIndex);

export function allocState(alloc) {
  const {Healthy, Canary} = isCurrent(alloc) && alloc.DeploymentStatus || {};
  const word = isCurrent(alloc) && alloc.DesiredStatus !== 'run' ? 'stopping' : alloc.ClientStatus;
  return [state(word), Canary && h('span.tag', 'canary'), Healthy === false && h('span.tag.bad', 'unhealthy')];
}

function addresses(alloc) {
  const own = [...(alloc.Networks ?? []).flatMap(network => network.Addresses ?? []), ...(alloc.Addresses ?? []).map(held => held.Address)];
  const ports = (alloc.AllocatedResources?.Shared.Ports ?? []).map(({Label, HostIP, Value, Unmapped}) =>
    h('span', quiet(Label, ' '), Unmapped ? 'not mapped' : HostIP.includes(':') ? `[${HostIP}]:${Value}` : `${HostIP}:${Value}`));
  const all = [...new Set(own.map(prefix => prefix.split('/')[0]))].map(address => h('span', address)).concat(ports);
  return all.length ? h('div.addresses', all) : none();
}

// allocTable links each allocation to href(alloc), and puts `columns` after its state.
export const allocTable = (allocs, href, columns, options) => table(allocs, {
  'Allocation': alloc => link(href(alloc), alloc.Name),
  'ID.mono': alloc => quiet(shortID(alloc.ID)),
  'State': allocState,
  ...columns,
  'Addresses.mono': addresses,
  'Created.number': alloc => ago(fromNanoseconds(alloc.CreateTime)),
}, {key: alloc => alloc.ID, ...options});

// timeline shows events, given as {time, title, detail, bad}, the newest first.
export const timeline = events => h('ol.timeline', {tabindex: 0, 'aria-label': 'Events'},
  events.toReversed().sort((a, b) => b.time - a.time).map(({time, title, detail, bad}) =>
    h('li', h('time', {datetime: time.toISOString()}, clock(time)), h('div', h(bad ? 'b.bad' : 'b', title), ' ', quiet(detail)))));
