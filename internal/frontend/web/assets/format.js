// Writes numbers and times.

const whole = new Intl.NumberFormat('en', {maximumFractionDigits: 0});
const brief = new Intl.NumberFormat('en', {maximumFractionDigits: 1});

// An IPv6 network has more addresses than anyone wants to read.
export const number = n => n >= 1e12 ? '>10¹²' : whole.format(n);

export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? '' : 's'}`;

export const shortID = id => id.slice(0, 8);

const sizes = {step: 1024, units: ['MiB', 'GiB', 'TiB', 'PiB']};
const scales = {
  cpu: {step: 1000, units: ['MHz', 'GHz', 'THz']}, memory: sizes, disk: sizes,
  bandwidth: {step: 1000, units: ['Mbit/s', 'Gbit/s', 'Tbit/s']},
};

// amounts writes quantities of a resource in the unit that suits the last, such as "1.5 / 8 GiB".
export function amounts(resource, ...quantities) {
  if (!scales[resource]) return quantities.map(number).join(' / ');
  const {step, units} = scales[resource];
  const power = Math.max(0, units.findLastIndex((_, i) => quantities.at(-1) >= step ** i));
  return `${quantities.map(n => (n / step ** power < 100 ? brief : whole).format(n / step ** power)).join(' / ')} ${units[power]}`;
}

// percent says 0% only of nothing, and 100% only of all.
export const percent = share => share > 0 && share < 0.01 ? '<1%' : `${Math.floor(share * 100 + 1e-9)}%`;

export function age(date) {
  const seconds = Math.max(0, (Date.now() - date) / 1000);
  const [length, unit] = [[86400, 'd'], [3600, 'h'], [60, 'min']].find(([length]) => seconds >= length) ?? [];
  return length ? `${Math.floor(seconds / length)} ${unit} ago` : 'just now';
}

export const fromNanoseconds = nanoseconds => new Date(nanoseconds / 1e6);

export const clock = date => date.toLocaleString('en', {
  month: 'short', day: 'numeric', hour: '2-digit', minute: '2-digit', second: '2-digit', hourCycle: 'h23',
});

export const byName = new Intl.Collator('en', {numeric: true}).compare;
