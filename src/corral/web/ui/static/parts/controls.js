// Controls whose state is a parameter of the URL.

import { h } from "../core/dom.js";
import { count, number } from "../core/format.js";
import { hrefWith, route, typeInto } from "../core/route.js";
import { icon } from "./icons.js";

/** The parameter's value if it is among `values`, or else the first of them. */
export function chosen(name, values) {
  return values.includes(route.query[name]) ? route.query[name] : values[0];
}

/** Those of the URL's parameters that the API takes too. */
export function passed(...names) {
  return Object.fromEntries(names.map((name) => [name, route.query[name]?.trim()]));
}

export function search(label) {
  return h(
    "label.search",
    icon("search"),
    h("input", {
      type: "search",
      placeholder: label,
      "aria-label": label,
      maxlength: 253,
      spellcheck: "false",
      value: route.query.search ?? "",
      oninput: (event) => typeInto("search", event.target.value),
    }),
    h("kbd", { "aria-hidden": true }, "/"),
  );
}

/** An option is `[href, text, current]`. */
export function tabs(label, options) {
  const tab = ([href, text, current]) => h("a", { href, "aria-current": current || null }, text);
  return h("div.tabs", { role: "group", "aria-label": label }, options.map(tab));
}

/** An option is `[value, text]`. */
export function choice(
  label,
  name,
  options,
  current = chosen(
    name,
    options.map(([v]) => v),
  ),
) {
  const tab = ([value, text]) => [hrefWith({ [name]: value }), text, value === current];
  return tabs(label, options.map(tab));
}

export function dropdown(label, name, options) {
  const onchange = (event) => location.assign(hrefWith({ [name]: event.target.value }));
  const value = chosen(
    name,
    options.map(([each]) => each),
  );
  return h(
    "select",
    { "aria-label": label, value, onchange },
    options.map(([each, text]) => h("option", { key: each, value: each }, text)),
  );
}

// An ID means nothing without its namespace, nor a run without its ID.
const DEPENDANTS = { application: { run: "" }, namespace: { application: "", run: "" } };

/** The filters that links have set, each of which a click removes. */
export function chips(...names) {
  const chip = (name) =>
    h(
      "a.chip",
      {
        key: name,
        href: hrefWith({ [name]: "", ...DEPENDANTS[name] }),
        title: "Remove this filter",
      },
      `${name}: ${route.query[name]}`,
      icon("close"),
    );
  return names.filter((name) => route.query[name]).map(chip);
}

export function pager({ items, total, next }, noun) {
  const part = items.length < total ? `${number(items.length)} of ` : "";
  return h(
    "footer.pager",
    h("span.muted", part + count(total, noun)),
    route.query.cursor && h("a.button", { href: hrefWith({}) }, "First page"),
    next && h("a.button", { href: hrefWith({ cursor: next }) }, "Next page"),
  );
}
