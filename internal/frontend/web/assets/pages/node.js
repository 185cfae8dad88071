import {jobPage, poolPage} from '../address.js';
import {allocTable, currentFirst, timeline} from '../allocations.js';
import {route} from '../api.js';
import {meter, nodeState, resourceNames} from '../capacity.js';
import {h} from '../dom.js';
import {byName, number, shortID} from '../format.js';
import {batch, facts, given, heading, link, none, paged, panel, prose, quiet, state, table} from '../parts.js';

export const nodePage = id => ({
  area: 'cluster',
  title: `Node ${shortID(id)}`,
  watched: {node: route('node', id)},

  async load(read, {node}) {
    if (node.error) return {};
    const [capacity, allocs] = await Promise.all([
      read(route('capacity', {search: id})),
      read(route('node', id, 'allocations', {filter: 'Released == false', task_groups: false, ...batch()})),
    ]);
    return {capacity, allocs};
  },

  render: ({node, capacity, allocs}) => [
    heading(node.value?.Name ?? 'Node', node.value && [state(nodeState(node.value)), quiet(node.value.StatusDescription)]),
    given(node, node => [
      facts({
        ID: h('span.mono', node.ID), Zone: node.Zone, Datacenter: node.Datacenter, 'Node pool': node.NodePool, Class: node.NodeClass,
        Address: node.Attributes?.['unique.network.ip-address'], Blocks: node.CIDRs?.join(', '),
        Instance: node.Cloud && `${node.Cloud.InstanceID} (${node.Cloud.InstanceType})`,
        ENIs: node.ENI && `${node.ENI.Way}, ${node.Managed ? 'managed' : 'not managed'}`,
      }),
      faults(node.NetworkFaults ?? []),
      resources(node, capacity.value?.Nodes.find(other => other.ID === id)?.Resources ?? []),
      networks(node.NodeResources.Networks ?? []),
      panel('allocations', 'Allocations that hold resources', null,
        given(allocs, all => paged(currentFirst(all), allocs.next, allocations))),
      h('div.split', {key: 'details'}, events(node.Events ?? []), software(node)),
    ]),
  ],
});

const faults = all => all.length > 0 &&
  panel('faults', 'Broken CNI files', quiet('They define no network until they are fixed'), table(all, {
  'File.mono': fault => fault.File,
  'Problem.text': fault => h('span.bad', prose(fault.Problem)),
}));

const resources = (node, all) => panel('resources', 'Reserved', null,
  node.CloudCapacity?.Problem && h('p.problem', prose(node.CloudCapacity.Problem)),
  h('ul.cards', all.filter(({Resource}) => Resource !== 'addresses').map(capacity =>
    h('li', h('h3', resourceNames[capacity.Resource]), meter(capacity)))));

const networks = all => panel('networks', 'Networks', null, table(all, {
  'Mode': network => h('b', network.Mode),
  'State.text': network => network.Ready ? state('ready') : [state('not ready', 'bad'), h('p', prose(network.Problem))],
  'Addresses.gauge': addresses,
  'Device.mono': network => [network.Device, network.CIDR].filter(Boolean).join(' ') || none(),
  'Source.mono': network => network.Source || quiet('built in'),
}, {otherwise: 'The node offers no network.'}));

function addresses({Mode, AddressesUsed, AddressCapacity, Pools = []}) {
  if (Pools.length) return [`${number(AddressesUsed)} from`, Pools.map(pool => [' ', link(poolPage(pool), pool)])];
  if (AddressCapacity !== null) return meter({Resource: 'addresses', Used: AddressesUsed, Limit: AddressCapacity});
  return Mode === 'host' ? none() : [number(AddressesUsed), quiet(', no known limit')];
}

const allocations = rows => allocTable(rows, alloc => jobPage(alloc.Namespace, alloc.JobID, alloc.ID),
  {Namespace: alloc => alloc.Namespace}, {otherwise: 'None that you may read.'});

const events = all => panel('events', 'Events', null,
  timeline(all.map(event => ({time: new Date(event.Timestamp), title: event.Subsystem, detail: event.Message}))));

function software({Drivers, CSINodePlugins}) {
  const list = (kind, all) => Object.entries(all ?? {}).map(([name, info]) => ({kind, name, ...info}))
    .sort((a, b) => byName(a.name, b.name));
  return panel('drivers', 'Drivers and plugins', null, table([...list('driver', Drivers), ...list('CSI plugin', CSINodePlugins)], {
    'Name': ({name, kind}) => [name, ' ', quiet(kind)],
    'State': ({Detected, Healthy}) => state(Healthy ? 'healthy' : Detected === false ? 'absent' : 'unhealthy'),
    'Detail.text': ({Healthy, HealthDescription}) => !Healthy && quiet(prose(HealthDescription ?? '')),
  }, {otherwise: 'The node has none.'}));
}
