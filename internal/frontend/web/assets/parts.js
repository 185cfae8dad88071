// What the pages are made of.

import {change, setting} from './address.js';
import {token} from './api.js';
import {h} from './dom.js';
import {age, clock, number} from './format.js';

export const link = (href, ...children) => h('a', {href}, children);

export const quiet = (...children) => h('span.quiet', children);

export const none = () => quiet('–');

export const empty = (...children) => h('p.empty', children);

export const ago = date => h('time', {datetime: date.toISOString(), title: clock(date)}, age(date));

// prose sets what a message has in backquotes as code.
export const prose = text => text.split('`').map((part, i) => i % 2 ? h('code', part) : part);

const tones = Object.entries({
  good: 'ready running successful healthy held attached',
  warn: 'pending waiting initializing ineligible draining paused releasing stopping attaching detaching deleting unknown',
  bad: 'down failed lost unhealthy stranded broken unavailable',
});

export function state(word, tone = tones.find(([, words]) => words.split(' ').includes(word))?.[0] ?? '') {
  return h(`span.state.${tone}`, word);
}

export const heading = (title, ...beside) => h('header.heading', h('h1', title), beside);

export const facts = pairs =>
  h('dl.facts', Object.entries(pairs).map(([name, value]) => (value || value === 0) && h('div', h('dt', name), h('dd', value))));

export const panel = (key, title, controls, ...body) =>
  h('section.panel', {key, id: key, 'aria-labelledby': `${key}-title`},
    h('header', h('h2', {id: `${key}-title`}, title), h('div.controls', controls)), body);

// table takes columns as {'Title' or 'Title.class': row => cell}. A column that is false is left out.
export function table(rows, columns, {key, selected, otherwise} = {}) {
  if (!rows.length) return otherwise && empty(otherwise);
  const shown = Object.entries(columns).filter(([, cell]) => cell).map(([name, cell]) => [...name.split('.'), ''].slice(0, 2).concat(cell));
  return h('div.scroll', h('table',
    h('thead', h('tr', shown.map(([title, style]) => h(`th.${style}`, {scope: 'col'}, title)))),
    h('tbody', rows.map(row => h('tr', {key: key?.(row), 'aria-current': selected?.(row) ?? false},
      shown.map(([, style, cell]) => h(`td.${style}`, cell(row))))))));
}

// bar draws parts of a total, given as {tone: amount}. The figures belong in text beside it.
export const bar = (total, parts) => h('div.bar', {'aria-hidden': true}, Object.entries(parts).map(([tone, amount]) =>
  amount > 0 && h(`span.${tone}`, {key: tone, width: `${100 * Math.min(1, amount / total)}%`})));

// given shows an answer's value, or why there is none.
export function given(answer, show) {
  if (!answer.error) return show(answer.value);
  if (answer.status !== 403) return h('div.notice', {role: 'alert'}, h('p', prose(answer.error)));
  const hint = token.get() ? '' : ' This cluster has ACLs on, and you have entered no token.';
  return h('div.notice', {role: 'alert'},
    h('p', h('strong', answer.error), '.', hint),
    h('button', {type: 'button', onclick: () => document.getElementById('token').click()}, 'Enter a token'));
}

const restart = {page: undefined, from: undefined};
let typing;

export const search = label => h('input', {
  type: 'search', key: 'search', 'aria-label': label, placeholder: label, value: setting('search') ?? '', 'aria-keyshortcuts': '/',
  oninput({target}) {
    clearTimeout(typing);
    typing = setTimeout(() => target.isConnected && change({...restart, search: target.value || undefined}), 150);
  },
});

// choice sets a setting to one of [value, text]. The first is the default.
export const choice = (name, label, options) => h('select', {
  key: name, 'aria-label': label,
  onchange: ({target}) => change({...restart, [name]: options[target.selectedIndex][0]}),
}, options.map(([value, text]) => h('option', {selected: value === setting(name)}, text)));

export const pageSize = 25;

export const pageNumber = (name = 'page') => Math.max(0, parseInt(setting(name)) || 0);

// pager takes the changes of settings that lead back and on. Its buttons stay focusable at either end.
export function pager(page, total, back, on, note = '') {
  const button = (text, changes) =>
    h('button', {type: 'button', 'aria-disabled': !changes, onclick: () => changes && change(changes)}, text);
  const first = Math.min(total, page * pageSize + 1);
  const last = Math.min(total, (page + 1) * pageSize);
  const range = `${number(first)}–${number(last)} of ${number(total)}${note}`;
  return (back || on) && h('footer.controls', quiet(range), button('Previous', back), button('Next', on));
}

// batch returns the parameters that fetch as much of a list as is held at once.
export const batch = (list = '') => ({per_page: 1000, next_token: setting(`${list}from`)});

// A token only leads forward, so the way back is remembered.
const batchBefore = new Map();

// paged shows one page of a batch. After its last page comes the batch that starts at the token `next`.
export function paged(rows, next, show, list = '') {
  const [pageName, fromName] = [`${list}page`, `${list}from`];
  const last = Math.max(0, Math.ceil(rows.length / pageSize) - 1), page = Math.min(pageNumber(pageName), last);
  const from = setting(fromName);
  if (next) batchBefore.set(next, {[fromName]: from, [pageName]: last});
  const back = page > 0 ? {[pageName]: page - 1} : from && (batchBefore.get(from) ?? {[fromName]: undefined});
  const on = page < last ? {[pageName]: page + 1} : next && {[pageName]: undefined, [fromName]: next};
  const note = next || from ? ' in this part of a longer list' : '';
  return [show(rows.slice(page * pageSize, (page + 1) * pageSize)), pager(page, rows.length, back, on, note)];
}
