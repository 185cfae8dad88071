// Keeps a page's data current. A browser opens only six connections to a host, so a page
// holds blocking queries on one or two paths, and reads the rest again when they return.
// A page that loads more has them return for any change to their job, node or table.

import {isOutage, read, sleep} from './api.js';

const pause = 700; // between updates, so that a busy cluster does not make a busy page
const retry = 3000;

// follow calls show with the answers to `watched`, by name, and with what `load` adds to
// them, until the signal aborts. During an outage it calls onOutage instead.
export function follow({watched, load, signal, show, onOutage}) {
  const answers = {};
  let loading = false, outdated = false;

  async function refresh() {
    outdated = true;
    if (loading || Object.keys(watched).some(name => !answers[name])) return;
    for (loading = true; outdated && !signal.aborted;) {
      outdated = false;
      const data = {...answers};
      if (!Object.values(data).some(isOutage)) Object.assign(data, await load?.(path => read(path, signal), data));
      if (signal.aborted) return;
      const outage = Object.values(data).find(isOutage);
      if (!outage) {
        show(data);
        continue;
      }
      onOutage(outage);
      await sleep(retry);
      outdated = true;
    }
    loading = false;
  }

  Object.entries(watched).forEach(async ([name, path]) => {
    while (!signal.aborted) {
      const index = answers[name]?.index;
      answers[name] = await read(index ? `${path}&index=${index}&wait=30s&any_change=${Boolean(load)}` : path, signal);
      refresh();
      await sleep(answers[name].error ? retry : pause);
    }
  });
}
