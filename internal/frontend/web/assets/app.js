// Shows the page that the address names. A page is {area, title, watched, load, render}; see live.js.

import {go} from './address.js';
import {h, patch} from './dom.js';
import {follow} from './live.js';
import {clusterPage} from './pages/cluster.js';
import {allocationPage, jobPage} from './pages/job.js';
import {jobsPage} from './pages/jobs.js';
import {nodePage} from './pages/node.js';
import {storagePage} from './pages/storage.js';
import {empty, heading, link} from './parts.js';
import {offerThemes} from './theme.js';
import {offerTokenEntry} from './token.js';

// The paths are those that the nomad CLI prints and opens.
const routes = [
  [/^(?:clients)?$/, clusterPage],
  [/^clients\/([^/]+)$/, nodePage],
  [/^jobs$/, jobsPage],
  [/^jobs\/(.+)@([^@/]+)$/, jobPage],
  [/^jobs\/(.+)$/, jobPage],
  [/^allocations\/([^/]+)$/, allocationPage],
  [/^storage$/, storagePage],
];

const main = document.getElementById('page'), connection = document.getElementById('connection');
let shownPath = location.pathname, following;

function findPage() {
  const path = location.pathname.replace(/^\/ui\/|\/$/g, '');
  const [pattern, page] = routes.find(([pattern]) => pattern.test(path)) ?? [];
  try {
    return page?.(...pattern.exec(path).slice(1).map(decodeURIComponent));
  } catch (error) {
    if (!(error instanceof URIError)) throw error;
  }
}

const draw = (...content) => patch(main, h('main', content));

function setConnection(tone, text) {
  connection.className = `state ${tone}`;
  if (connection.textContent !== text) connection.textContent = text;
  main.classList.toggle('outdated', tone === 'bad');
}

function start() {
  following?.abort();
  if (document.hidden && main.querySelector('h1')) return; // leave the connections to other tabs
  following = new AbortController();
  if (shownPath !== location.pathname) {
    shownPath = location.pathname;
    main.replaceChildren();
    main.focus();
    scrollTo(0, 0);
  }
  const page = findPage();
  document.title = `${page?.title ?? 'No such page'} · Berth`;
  for (const tab of document.querySelectorAll('nav a')) tab.ariaCurrent = tab.dataset.area === page?.area ? 'page' : null;
  if (!page) return draw(heading('No such page'), empty('Start from the ', link('/ui/', 'cluster'), '.'));
  let target = location.hash.slice(1); // it is there only once the data is
  follow({
    ...page,
    signal: following.signal,
    show(data) {
      setConnection('good', 'Live');
      draw(page.render(data));
      if (target) document.getElementById(target)?.scrollIntoView({block: 'nearest'});
      target = '';
      if (document.hidden) following.abort();
    },
    onOutage({error}) {
      setConnection('bad', 'Not live: trying again');
      if (!main.querySelector('h1')) draw(empty(error));
    },
  });
}

addEventListener('click', event => {
  const href = event.target.closest('a')?.getAttribute('href');
  if (!href?.startsWith('/ui/') || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(href);
});

addEventListener('keydown', event => {
  const search = main.querySelector('input[type=search]');
  if (event.key !== '/' || !search || event.target.matches('input, select')) return;
  event.preventDefault();
  search.focus();
});

addEventListener('popstate', start);
document.addEventListener('visibilitychange', start);
offerThemes(document.getElementById('theme'));
offerTokenEntry(() => {
  main.replaceChildren();
  start();
});
start();
