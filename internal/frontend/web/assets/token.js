// The dialog in which an operator enters an ACL token.

import {isOutage, read, route, sleep, token} from './api.js';

const [button, dialog, form, secret, problem, forget, cancel] =
  ['token', 'token-dialog', 'token-form', 'secret', 'token-problem', 'token-forget', 'token-cancel'].map(id => document.getElementById(id));

const readOwn = secret => read(route('acl', 'token', 'self'), undefined, secret);

async function label() {
  let own;
  while (isOutage(own = await readOwn())) await sleep(3000);
  button.hidden = own.status === 400; // ACLs are off
  button.textContent = !token.get() ? 'Enter token'
    : own.error ? 'Token not valid'
    : `Token: ${own.value.Name || own.value.AccessorID.slice(0, 8)}`;
}

export function offerTokenEntry(onChange) {
  function use(secret) {
    token.set(secret);
    dialog.close();
    label();
    onChange();
  }
  button.onclick = () => {
    problem.textContent = '';
    forget.hidden = !token.get();
    dialog.showModal();
  };
  form.onsubmit = async event => {
    event.preventDefault();
    const entered = secret.value.trim();
    const own = /^[!-~]+$/.test(entered) ? await readOwn(entered) : {error: 'Not a token', status: 403};
    if (!own.error) return use(entered);
    problem.textContent = own.status === 403 ? `${own.error}. Enter the Secret ID of a valid token, not its Accessor ID.` : own.error;
    secret.select();
  };
  dialog.onclose = () => form.reset();
  forget.onclick = () => use('');
  cancel.onclick = () => dialog.close();
  label();
}
