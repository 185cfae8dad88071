// Reads the agent's HTTP API.

const tokenKey = 'berth.token';

export const token = {
  get: () => sessionStorage.getItem(tokenKey) ?? '',
  set: secret => secret ? sessionStorage.setItem(tokenKey, secret) : sessionStorage.removeItem(tokenKey),
};

// route('job', id, {namespace}) returns an API path. Parameters that are undefined are left out.
export function route(...parts) {
  const query = typeof parts.at(-1) === 'object' ? parts.pop() : {};
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  return `/v1/${parts.map(encodeURIComponent).join('/')}?${new URLSearchParams(given)}`;
}

// containing returns a filter for the items in which one of the fields has the text, in either case.
export function containing(text, ...fields) {
  const pattern = JSON.stringify('(?i)' + text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&').replaceAll('"', '\\x22'));
  return text ? fields.map(field => `${field} matches ${pattern}`).join(' or ') : undefined;
}

export const request = (path, signal, secret = token.get()) =>
  fetch(path, {signal, cache: 'no-store', headers: secret ? {'X-Nomad-Token': secret} : {}});

// read returns {value, index, next}, or {error, status}. The status is 0 if no answer came.
export async function read(path, signal, secret) {
  try {
    const response = await request(path, signal, secret);
    if (!response.ok) return {error: await response.text() || response.statusText, status: response.status};
    return {value: await response.json(), index: response.headers.get('X-Nomad-Index'), next: response.headers.get('X-Nomad-NextToken')};
  } catch {
    return {error: 'The agent does not answer.', status: 0};
  }
}

export const isOutage = answer => answer?.status === 0 || answer?.status === 429 || answer?.status >= 500;

export const sleep = milliseconds => new Promise(resolve => setTimeout(resolve, milliseconds));
