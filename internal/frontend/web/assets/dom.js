// Builds and updates elements. A string only ever becomes a text node or an attribute's value.

const handlers = ['onclick', 'oninput', 'onchange'];

// h('td.number', {title}, children...) makes an element. The attributes are optional, and
// children that are null, false or '' are left out. The attribute `key` names a thing across updates.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const element = document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (handlers.includes(name)) element[name] = value;
    else if (name === 'width') element.style.width = value;
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.classList.add(...classes.filter(Boolean));
  element.append(...children.flat(Infinity).filter(child => child || child === 0));
  return element;
}

// patch makes an element's children like those of a fresh one. It changes only what
// differs, so that focus, selected text and scroll positions outlast an update.
export function patch(parent, fresh) {
  const wanted = [...fresh.childNodes];
  const spare = Map.groupBy(parent.childNodes, identity);
  const kept = wanted.map(node => spare.get(identity(node))?.shift());
  for (const node of [...spare.values()].flat()) node.remove();
  wanted.forEach((node, i) => {
    const next = kept[i] ?? node;
    if (kept[i]) update(next, node);
    if (parent.childNodes[i] === next) return;
    // Moving an element takes its focus, so move those ahead of it instead.
    if (next.contains(document.activeElement)) next.after(...between(parent.childNodes[i], next));
    else parent.insertBefore(next, parent.childNodes[i] ?? null);
  });
}

const identity = node => `${node.nodeName} ${node.getAttribute?.('key') ?? ''}`;

function between(first, end) {
  const nodes = [];
  for (let node = first; node !== end; node = node.nextSibling) nodes.push(node);
  return nodes;
}

function update(node, fresh) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const {name, value} of fresh.attributes) {
    if (node.getAttribute(name) === value) continue;
    // The content security policy refuses the attribute, but not the property.
    if (name === 'style') node.style.cssText = value;
    else node.setAttribute(name, value);
  }
  for (const name of handlers) node[name] = fresh[name];
  const value = fresh.value;
  if (!customElements.get(node.localName)) patch(node, fresh);
  if (node.matches('select, input:not(:focus)') && node.value !== value) node.value = value;
}
