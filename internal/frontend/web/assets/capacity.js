// Draws the entries of /v1/capacity.

import {h} from './dom.js';
import {amounts, percent} from './format.js';
import {bar, none} from './parts.js';

// titles is in the order of the columns. A resource that it lacks comes last, under its own name.
const titles = {
  cpu: 'CPU', memory: 'Memory', disk: 'Disk', cores: 'Cores', addresses: 'Addresses', enis: 'ENIs', slots: 'Attach slots',
  bandwidth: 'Bandwidth',
};

export const resourceNames = new Proxy(titles, {get: (known, resource) => known[resource] ?? resource});

const share = ({Used, Limit}) => Limit > 0 ? Used / Limit : 1;

const subject = ({Of, Pool}) => Pool ? `pool ${Pool}` : Of;

export const tone = share => share >= 0.95 ? 'bad' : share >= 0.8 ? 'warn' : 'used';

export function meter(capacity, label = subject(capacity)) {
  const part = share(capacity);
  return h('div.meter',
    h('div', h('span', amounts(capacity.Resource, capacity.Used, capacity.Limit)),
      h('span.quiet', {title: label}, label), h(`b.${tone(part)}`, percent(part))),
    bar(1, {[tone(part)]: part}));
}

// meterColumns has a column for each resource that a zone has. Of several networks or
// plugins it shows the fullest, since room on one is of no use to another.
export function meterColumns(zones) {
  const present = new Set(zones.flatMap(zone => zone.Resources.map(capacity => capacity.Resource)));
  const fullest = resource => row => {
    const [first] = row.Resources.filter(capacity => capacity.Resource === resource).sort((a, b) => share(b) - share(a));
    return first ? meter(first) : none();
  };
  const shown = [...new Set([...Object.keys(titles), ...present])].filter(resource => present.has(resource));
  return Object.fromEntries(shown.map(resource =>
    [`${resourceNames[resource]}.${resource === 'addresses' ? 'labelled' : 'gauge'}`, fullest(resource)]));
}

export function nodeState(node) {
  if (node.Status !== 'ready') return node.Status;
  return node.Drain ? 'draining' : node.SchedulingEligibility === 'eligible' ? 'ready' : 'ineligible';
}
