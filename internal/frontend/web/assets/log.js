// <task-log src="..."> follows the end of a log for as long as it is on a visible page.

import {request, sleep} from './api.js';
import {h} from './dom.js';

const keptCharacters = 200_000;
const terminalCodes = /\x1b\[[0-9;?]*[A-Za-z]/g;

customElements.define('task-log', class extends HTMLElement {
  #text = h('pre', {tabindex: 0, role: 'log', 'aria-live': 'off', 'aria-label': 'Log'});
  #note = h('p.quiet');
  #length = 0;
  #reading;
  #attached;

  connectedCallback() {
    this.replaceChildren(this.#text, this.#note);
    this.#attached = new AbortController();
    document.addEventListener('visibilitychange', () => this.#restart(), {signal: this.#attached.signal});
    this.#restart();
  }

  disconnectedCallback() {
    this.#attached.abort();
    this.#reading.abort();
  }

  async #restart() {
    this.#reading?.abort();
    const {signal} = this.#reading = new AbortController();
    while (!signal.aborted && !document.hidden) {
      try {
        await this.#read(signal);
        return;
      } catch (error) {
        if (!signal.aborted) this.#note.textContent = `Cannot read the log: ${error.message}`;
        await sleep(3000);
      }
    }
  }

  async #read(signal) {
    const response = await request(this.getAttribute('src'), signal);
    if (response.status === 403) {
      this.#note.textContent = await response.text();
      return;
    }
    if (!response.ok) throw new Error(await response.text());
    this.#text.replaceChildren();
    this.#length = 0;
    this.#note.textContent = 'New output shows here as the task writes it.';
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let piece; !(piece = await reader.read()).done;) {
      this.#append(piece.value.slice(-keptCharacters).replace(terminalCodes, ''));
      await sleep(100); // a task may write faster than a page can be laid out
    }
    this.#note.textContent = 'The log has ended.';
  }

  #append(piece) {
    const text = this.#text, atEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 24;
    text.append(piece);
    for (this.#length += piece.length; this.#length > keptCharacters; text.firstChild.remove()) this.#length -= text.firstChild.length;
    if (atEnd) text.scrollTop = text.scrollHeight;
  }
});
