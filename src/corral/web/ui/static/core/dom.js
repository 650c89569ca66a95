// Pages describe themselves with `h`, and `patch` changes only what differs in the document. So
// focus, scroll, selection and typed text outlive an update. A string is only ever a text node or
// an attribute's value: nothing here parses markup.

const SVG = "http://www.w3.org/2000/svg";
const described = new WeakMap();

/**
 * Describe an element. `selector` is `tag.class.class`, and `props` may be left out.
 * `key` identifies an item among its siblings, `style` is an object, and `onclick` a listener.
 * Children that are null, undefined or false keep their place, so that their siblings do too.
 */
export function h(selector, ...children) {
  const props = isProps(children[0]) ? children.shift() : {};
  const [tag, ...classes] = selector.split(".");
  const names = [...classes, props.class].filter(Boolean).join(" ");
  return { tag, props: { ...props, class: names || null }, children: keyed(children) };
}

function isProps(value) {
  return value?.constructor === Object && !("tag" in value);
}

function keyed(children, prefix = "", found = []) {
  children.forEach((child, index) => {
    if (Array.isArray(child)) {
      keyed(child, `${prefix}${index}.`, found);
    } else if (child != null && child !== false && child !== "") {
      const item = typeof child === "object" ? child : { text: String(child) };
      found.push({ ...item, key: `${prefix}${item.props?.key ?? index}:${item.tag}` });
    }
  });
  return found;
}

export function patch(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, keyed(children));
  // Moving an element, as when rows change places, takes its focus away.
  if (focused?.isConnected && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}

function patchChildren(parent, items) {
  const wanted = new Set(items.map((item) => item.key));
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const key = described.get(node)?.key;
    if (wanted.has(key) && !kept.has(key)) kept.set(key, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const item of items) {
    const node = kept.get(item.key) ?? create(item, parent);
    kept.delete(item.key);
    update(node, item);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function create({ tag }, parent) {
  if (!tag) return document.createTextNode("");
  const drawn = tag === "svg" || parent.namespaceURI === SVG;
  return drawn ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function update(node, item) {
  const before = described.get(node)?.props ?? {};
  described.set(node, { key: item.key, props: item.props });
  if (!item.tag) {
    if (node.data !== item.text) node.data = item.text;
    return;
  }
  patchChildren(node, item.children);
  for (const name in { ...before, ...item.props }) {
    setProp(node, name, item.props[name], before[name]);
  }
}

function setProp(node, name, value, before) {
  if (name === "value") {
    if (node.value !== value) node.value = value;
  } else if (name === "key" || value === before) {
    return;
  } else if (name === "style") {
    // The content security policy forbids the attribute, and allows this.
    for (const each in { ...before, ...value }) {
      if (value?.[each] !== before?.[each]) node.style.setProperty(each, value?.[each] ?? "");
    }
  } else if (name.startsWith("on")) {
    node[name] = value ?? null;
  } else if (name.startsWith("aria-") ? value == null : value == null || value === false) {
    node.removeAttribute(name);
  } else {
    node.setAttribute(name, value);
  }
}

/** Draw the page again from the data at hand, after a change to what only the browser knows. */
export function redraw() {
  dispatchEvent(new Event("redraw"));
}
