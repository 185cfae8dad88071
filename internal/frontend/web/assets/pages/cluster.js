import {here, nodePage, poolPage, setting} from '../address.js';
import {route} from '../api.js';
import {meter, meterColumns, nodeState, resourceNames} from '../capacity.js';
import {h} from '../dom.js';
import {amounts, count, number} from '../format.js';
import {choice, empty, given, heading, link, pageNumber, pager, pageSize, panel, prose, quiet, search, state, table} from '../parts.js';

const zoneName = name => name || 'no zone';

export const clusterPage = () => ({
  area: 'cluster',
  title: 'Cluster',
  watched: {
    capacity: route('capacity', {
      zone: setting('zone'), search: setting('search'), sort: setting('sort'), offset: pageNumber() * pageSize, per_page: pageSize,
    }),
  },
  render: ({capacity}) => [
    heading('Cluster', capacity.value && totals(capacity.value.Zones)),
    given(capacity, cluster => cluster.Zones.length
      ? [scarcest(cluster.Scarcest), zones(cluster.Zones), nodes(cluster)]
      : empty(prose('No node has joined yet. Start one with `berth agent -client`.'))),
  ],
});

function totals(zones) {
  const sum = field => zones.reduce((total, zone) => total + zone[field], 0);
  return quiet(`${count(sum('Nodes'), 'node')}, ${number(sum('Schedulable'))} taking work`);
}

function scarcest(capacities) {
  const inWorstZone = [...Map.groupBy(capacities, ({Resource, Of, Pool}) => `${Resource} ${Of} ${Pool}`).values()].map(([worst]) => worst);
  return panel('scarcest', 'What will run out first', quiet('Each in the zone where it is fullest'),
    capacities.length ? h('ol.cards', inWorstZone.slice(0, 4).map(shortage)) : empty('Nothing is reserved yet.'));
}

function shortage(capacity) {
  const {Resource, Of, Pool, Zone, Used, Limit, FullNodes} = capacity;
  const left = Used < Limit ? `${amounts(Resource, Limit - Used)} left` : 'None left';
  return h('li',
    h('h3', resourceNames[Resource], ' ', quiet(Pool ? link(poolPage(Pool), `pool ${Pool}`) : Of)),
    meter(capacity, ''),
    h('p.quiet', left, Zone && ` in ${Zone}`, FullNodes > 0 && ` · ${count(FullNodes, 'node')} full`));
}

const zones = all => panel('zones', 'Zones', quiet('Nodes that take work'), table(all, {
  'Zone.lead': zone => link(here({zone: zone.Name, page: undefined}), zoneName(zone.Name)),
  'Nodes.lead': zone => [`${number(zone.Schedulable)} of ${number(zone.Nodes)}`,
    zone.Down > 0 && h('span.tag.bad', `${number(zone.Down)} down`)],
  ...meterColumns(all),
}, {key: zone => zone.Name, selected: zone => zone.Name === setting('zone')}));

function nodes({Zones, Nodes, Matching}) {
  const page = pageNumber(), last = Math.max(0, Math.ceil(Matching / pageSize) - 1);
  const controls = [
    search('Find a node'),
    choice('zone', 'Zone', [[undefined, 'All zones'], ...Zones.map(zone => [zone.Name, zoneName(zone.Name)])]),
    choice('sort', 'Order', [[undefined, 'By zone and name'], ['fullest', 'Fullest first']]),
  ];
  return panel('nodes', 'Nodes', controls,
    table(Nodes, {
      'Node.lead': node => [h('a', {href: nodePage(node.ID), title: node.Name}, node.Name), ' ', quiet(node.Zone)],
      'State.lead': node => [state(nodeState(node)), node.NetworkProblems > 0 && h('span.tag.bad', count(node.NetworkProblems, 'fault'))],
      ...meterColumns([...Zones, ...Nodes]),
    }, {key: node => node.ID, otherwise: Matching ? 'The list ends before this page.' : 'No node matches.'}),
    pager(page, Matching, page > 0 && {page: Math.min(page - 1, last)}, page < last && {page: page + 1}));
}
