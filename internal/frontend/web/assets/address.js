// The address bar holds all that a page is set to, so that any view can be passed on as a link.

export const jobPage = (namespace, id, alloc) =>
  `/ui/jobs/${encodeURIComponent(id)}@${encodeURIComponent(namespace)}${alloc ? `?alloc=${alloc}#log` : ''}`;

export const nodePage = id => `/ui/clients/${id}`;

export const poolPage = name => `/ui/storage?${new URLSearchParams({pool: name})}#pool-holders`;

// setting returns a parameter of the page, or undefined.
export const setting = name => new URLSearchParams(location.search).get(name) ?? undefined;

// here returns the page's address with some settings changed. Those that are undefined are removed.
export function here(changes) {
  const url = new URL(location);
  for (const [name, value] of Object.entries(changes)) {
    if (value === undefined) url.searchParams.delete(name);
    else url.searchParams.set(name, value);
  }
  return url.pathname + url.search;
}

export function go(address, {replace = false} = {}) {
  history[replace ? 'replaceState' : 'pushState'](null, '', address);
  dispatchEvent(new Event('popstate'));
}

export const change = changes => go(here(changes), {replace: true});
