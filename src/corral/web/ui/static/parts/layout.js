// Headings, cards, tables and the like.

import { h } from "../core/dom.js";
import { dateAndTime, duration, resourceTitle, timeOfDay, words } from "../core/format.js";
import { icon } from "./icons.js";

const RESOURCE_COLUMN = 190;
const PHONE = 600;
const ORDERS = { hold: "onHold", pause: "paused", boost: "boosted", move: "moved" };
const TONES = {
  good: ["Running", "Bound", "Succeeded", "ready", "promised", "agrees"],
  warn: [
    ...["Accepted", "New", "Waiting", "Held", "Resuming", "Gathering", "Gated"],
    ...["Preempted", "Evicted", "draining", "cordoned", "onHold", "paused"],
  ],
  bad: [
    "Failing",
    "Failed",
    "Rejected",
    "TimedOut",
    "down",
    "notReady",
    "unreachable",
    "starved",
    "differs",
  ],
  info: ["Nominated", "Binding", "Starting", "Completing", "reserved", "estimated", "preempting"],
};

/** `above` is a link to where the page belongs, and `beside` follows the title. */
export function heading(title, { above, beside, below, controls } = {}) {
  return h(
    "header.heading",
    h(
      "div",
      above && h("div.above", above),
      h("div.titled", h("h1", title), beside),
      below && h("p.muted", below),
    ),
    controls && h("div.controls", controls),
  );
}

export function card(title, aside, ...content) {
  return h(
    "section.card",
    { "aria-label": title },
    h("header", h("h2", title), aside && h("div.aside", aside)),
    content,
  );
}

/** A column is `[title, cell(item), class]`. */
export function table(columns, items, keyOf) {
  const head = columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title));
  const row = (item) =>
    h(
      "tr",
      { key: keyOf(item) },
      columns.map(([title, cell, kind]) =>
        h("td", { class: kind, "data-title": typeof title === "string" && title }, cell(item)),
      ),
    );
  return h("div.scroller", h("table", h("thead", h("tr", head)), h("tbody", items.map(row))));
}

/**
 * A column for each resource if they fit beside the `others`' pixels. Or else one for them all,
 * in which a row has only those that `concern` it.
 */
export function resourceColumns(resources, cell, others, concern) {
  const room = (document.querySelector("main")?.clientWidth ?? 0) - others;
  if (resources.length * RESOURCE_COLUMN <= room || innerWidth < PHONE) {
    return resources.map((name) => [resourceTitle(name), (item) => cell(item, name), "bar even"]);
  }
  const titled = (item) => (name) =>
    h("div", { key: name }, h("div.minor", resourceTitle(name)), cell(item, name));
  const all = (item) => resources.filter((name) => concern(item, name)).map(titled(item));
  return [["Resources", (item) => h("div.gauges.wide", all(item)), "bar wide"]];
}

/** Rows without a value are left out. */
export function pairs(rows, kind) {
  const present = rows.filter(([, value]) => value || value === 0);
  const row = ([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value));
  return h("dl", { class: kind ?? "pairs" }, present.map(row));
}

export const facts = (rows) => h("section.card", pairs(rows, "facts"));
export const bullets = (lines) =>
  h(
    "ul.bullets",
    lines.map((line) => h("li", line)),
  );
export const twoLines = (first, second) => [h("div", first), h("div.minor", second)];
export const tags = (texts) =>
  h(
    "ul.tags",
    texts.map((text) => h("li", text)),
  );

export function pill(state) {
  const tone = Object.keys(TONES).find((each) => TONES[each].includes(state));
  return h("span.pill", { class: tone }, words(state));
}

/** How something ended comes first. The state's own name stays beside it. */
export function verdict({ state, outcome, controls = [] }) {
  const order = ({ verb, text }) => h("span", { title: text }, pill(ORDERS[verb]));
  if (!outcome && controls.length > 0) return h("span.verdicts", pill(state), controls.map(order));
  if (!outcome) return pill(state);
  return h("span.verdicts", pill(outcome), outcome !== state && h("span.minor", state));
}

/** "unknown" is also a forecast's certainty, which is no fault. */
export const nodeStatus = (status) => (status === "unknown" ? "unreachable" : status);

export function empty(title, ...lines) {
  return h(
    "div.empty",
    icon("empty"),
    h("strong", title),
    lines.map((line) => h("p", line)),
  );
}

export function notice(tone, title, text, action, details) {
  const body = h("div", h("p", h("strong", title), " ", text), details);
  return h("div.notice", { class: tone }, icon("warning"), body, action);
}

export function since(time, now, suffix = " ago") {
  return h("time", { title: dateAndTime(time) }, duration(now - time) + suffix);
}

export function story(moments, now) {
  const step = ({ time, text }) =>
    h("li", h("div", text), h("div.minor", timeOfDay(time), " · ", since(time, now)));
  return h("ol.story", moments.map(step));
}
