import {here, jobPage, nodePage, setting} from '../address.js';
import {route} from '../api.js';
import {tone} from '../capacity.js';
import {h} from '../dom.js';
import {amounts, count, number, shortID} from '../format.js';
import {bar, batch, given, heading, link, none, paged, panel, prose, quiet, state, table} from '../parts.js';

// The scheduler's reasons that concern an address, an ENI or a volume.
const claimReasons = new Set([
  'PoolExhausted', 'PoolNotReady', 'AllocationFailed', 'CIDRNotAvailable', 'HeldByLostNode', 'ZoneMismatch', 'ENIExhausted',
  'NodeNotManaged', 'AttachSlotsExhausted', 'VolumeNotFound', 'VolumeInUse', 'PluginNotReady',
]);

export const storagePage = () => ({
  area: 'storage',
  title: 'Pools and volumes',
  watched: {
    failed: route('ipam', 'claims', {namespace: '*', waiting: true, filter: 'State == failed'}),
    volumes: route('volumes', {namespace: '*', type: 'csi', ...batch('volumes')}),
  },

  async load(read) {
    const [pool, volume] = [setting('pool'), setting('volume')];
    const [pools, blocked, holders, chosen] = await Promise.all([
      read(route('ipam', 'pools')),
      read(route('evaluations', {namespace: '*', status: 'blocked'})),
      pool && read(route('ipam', 'claims', {namespace: '*', pool, filter: 'State != waiting', ...batch()})),
      volume && read(route('volume', 'csi', volume, {namespace: setting('namespace')})),
    ]);
    return {pools, blocked, holders, chosen};
  },

  render: ({failed, volumes, pools, blocked, holders, chosen}) => [
    heading('Pools and volumes'),
    panel('waiting', 'Waiting claims', null, given(blocked, evals => waiting([...ofEvals(evals), ...ofFailures(failed.value ?? [])]))),
    panel('pools', 'Address pools', null, given(pools, all => paged(all, null, poolTable, 'pools'))),
    holders && panel('pool-holders', `Holders of pool ${setting('pool')}`, link(here({pool: undefined}), 'Close'),
      given(holders, all => paged(all, holders.next, poolHolders))),
    panel('volumes', 'Volumes', null, given(volumes, all => paged(all, volumes.next, volumeTable, 'volumes'))),
    chosen && panel('volume-holders', `Holders of volume ${setting('volume')}`,
      link(here({volume: undefined, namespace: undefined}), 'Close'),
      given(chosen, volume => paged(volume.Claims ?? [], null, claims => volumeHolders(claims, volume), 'claims'))),
  ],
});

// ofEvals counts each group once, under the last such check that its nodes reached.
const ofEvals = evals => evals.flatMap(({Namespace, JobID, FailedTGAllocs}) =>
  Object.entries(FailedTGAllocs ?? {}).flatMap(([TaskGroup, {Reasons, CoalescedFailures}]) => {
    const step = Reasons?.findLast(step => claimReasons.has(step.Reason));
    return step ? [{...step, Namespace, JobID, TaskGroup, replicas: CoalescedFailures + 1}] : [];
  }));

const ofFailures = claims => [...Map.groupBy(claims, claim => JSON.stringify([claim.Namespace, claim.JobID, claim.TaskGroup])).values()]
  .map(alike => ({...alike[0], ...alike[0].Ready, replicas: alike.length}));

function waiting(groups) {
  const sum = groups => groups.reduce((total, group) => total + group.replicas, 0);
  const reasons = [...Map.groupBy(groups, group => group.Reason)].sort(([, a], [, b]) => sum(b) - sum(a));
  return [
    reasons.length > 0 && h('ul.cards', reasons.map(([reason, alike]) =>
      h('li', h('h3', reason), h('p', h('b.warn', count(sum(alike), 'replica')), quiet(` in ${count(alike.length, 'group')}`))))),
    paged(reasons.flatMap(([, alike]) => alike), null, rows => table(rows, {
      'Reason': group => group.Reason,
      'Job': group => [link(jobPage(group.Namespace, group.JobID), group.JobID), ' ', quiet(`group ${group.TaskGroup}`)],
      'Replicas.number': group => number(group.replicas),
      'Cause.text': group => [prose(group.Message), group.Remedy && h('p.remedy', h('b', 'Remedy'), ' ', prose(group.Remedy))],
    }, {otherwise: 'Nothing waits for an address, an ENI or a volume.'}), 'waiting'),
  ];
}

const poolTable = pools => table(pools, {
  'Pool': pool => [
    link(`${here({pool: pool.Name, page: undefined, from: undefined})}#pool-holders`, pool.Name),
    pool.Problem && h('p.bad.text', prose(pool.Problem)),
  ],
  'Network': pool => pool.Network,
  'Zone': pool => pool.Zone || quiet('any'),
  'Addresses.mono': pool => h('div.addresses', pool.Addresses?.map(range => h('span', range))),
  'Usage.gauge': ({Total, Used, Cooling, Stranded, Free}) => h('div.meter',
    h('div', h('span', amounts('addresses', Used, Total)), quiet('held')),
    bar(Total, {[tone(1 - Free / Total)]: Used, out: Cooling + Stranded})),
  'Cooling.number': pool => pool.Cooling ? number(pool.Cooling) : quiet('0'),
  'Stranded.number': pool => pool.Stranded ? h('b.bad', number(pool.Stranded)) : quiet('0'),
  'Free.number': pool => pool.Free ? number(pool.Free) : h('b.bad', '0'),
}, {
  key: pool => pool.Name, selected: pool => pool.Name === setting('pool'),
  otherwise: prose('There are no pools. Add one with `berth ipam pool apply`.'),
});

const poolHolders = claims => table(claims, {
  'Address.mono': claim => claim.Address,
  'State': claim => state(claim.State),
  'Job': claim => [link(jobPage(claim.Namespace, claim.JobID), claim.JobID), ' ', quiet(`group ${claim.TaskGroup}`)],
  'Namespace': claim => claim.Namespace,
  'Allocation.mono': claim => claim.AllocID ? link(jobPage(claim.Namespace, claim.JobID, claim.AllocID), shortID(claim.AllocID)) : none(),
  'Node.mono': claim => claim.NodeID ? link(nodePage(claim.NodeID), shortID(claim.NodeID)) : none(),
}, {key: claim => claim.Address, otherwise: 'No job that you may read holds an address of this pool.'});

const volumeTable = volumes => table(volumes, {
  'Volume': volume => link(`${here({volume: volume.ID, namespace: volume.Namespace})}#volume-holders`, volume.ID),
  'Namespace': volume => volume.Namespace,
  'State': volume => state(volume.Deleting ? 'deleting' : volume.Schedulable ? 'ready' : 'unavailable'),
  'Plugin': volume => volume.PluginID,
  'Zones': volume => volume.Zones?.join(', ') || quiet('any'),
  'Access': volume => volume.AccessMode || none(),
  'Size.number': volume => volume.Capacity ? amounts('disk', volume.Capacity / 2 ** 20) : none(),
  'Writers.number': volume => number(volume.CurrentWriters),
  'Readers.number': volume => number(volume.CurrentReaders),
}, {
  key: volume => `${volume.Namespace}/${volume.ID}`,
  selected: volume => volume.ID === setting('volume') && volume.Namespace === setting('namespace'),
  otherwise: prose('There are no volumes. Add one with `berth volume create` or `berth volume register`.'),
});

const volumeHolders = (claims, volume) => table(claims, {
  'Allocation'({AllocID}) {
    const alloc = volume.Allocations.find(alloc => alloc.ID === AllocID);
    return link(jobPage(alloc.Namespace, alloc.JobID, AllocID), alloc.Name);
  },
  'State': claim => state(claim.State),
  'Node': claim => link(nodePage(claim.NodeID), claim.NodeName || shortID(claim.NodeID)),
  'Access': claim => claim.ReadOnly ? 'reads' : 'writes',
  'Problem.text': claim => claim.Problem ? h('span.bad', prose(claim.Problem)) : none(),
}, {otherwise: 'No allocation holds this volume.'});
