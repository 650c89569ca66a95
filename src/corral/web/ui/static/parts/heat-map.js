// Nodes coloured by how full they are. A few are tiles with names. Thousands are squares, drawn as
// one path for each colour, with arithmetic in place of an element for each node.

import { h, redraw } from "../core/dom.js";
import { amount, count, occupancy, outOf, percent, sum, words } from "../core/format.js";
import { href } from "../core/route.js";
import { ALL_GPUS } from "./devices.js";
import { nodeStatus } from "./layout.js";
import { legend, meter } from "./meters.js";

const MOST_TILES = 120;
const MOST_PIPS = 16;
const GAP = 2;
const MARGIN = 110; // Of the page and the card, on both sides.

// The name of the square that the pointer or the arrow keys are on.
let pointed = null;

export const heatKinds = () => [
  ["heat-0", "Idle"],
  ...["<25%", "<50%", "<75%", "<100%", "Full"].map((text, index) => [`heat-${index + 1}`, text]),
  ["heat-cordoned", "Cordoned"],
  ["heat-down", "Down"],
];
export const heatLegend = () => legend(heatKinds());

export const isDown = ({ status }) => status === "notReady" || status === "unknown";

export function heat({ used, whole, status }) {
  if (isDown({ status })) return "heat-down";
  if (status === "cordoned") return "heat-cordoned";
  return `heat-${used <= 0 ? 0 : Math.min(5, 1 + Math.floor((4 * used) / whole))}`;
}

const nodeHref = (node) => href(["nodes", node.name]);
export const shareInUse = ({ used, held, whole }) => percent(used - held, whole);
const statusOf = (node) => words(nodeStatus(node.status));

function usageOf({ used, whole, held, status }, resource) {
  if (isDown({ status })) return `${amount(resource, whole)} unavailable`;
  if (resource === ALL_GPUS) return `${outOf(resource, used, whole)} used or held`;
  if (!held) return occupancy(resource, used, whole);
  return `${outOf(resource, used - held, whole)}, ${amount(resource, held)} held`;
}

export function nodeGauge(node, resource, title) {
  const { used, held, whole } = node;
  const segments = isDown(node) ? { refused: whole } : { used: used - held, held };
  return h(
    "div.gauge",
    { key: resource },
    h("div.spread", h("span.muted", title), h("span", usageOf(node, resource))),
    meter(whole, Object.entries(segments)),
  );
}

/** `groups` is a list of `[title, nodes]`, and a node has `name`, `status`, `used` and `whole`. */
export function heatMap(groups, resource) {
  const total = sum(groups.map(([, nodes]) => nodes.length));
  return total <= MOST_TILES ? tiles(groups, resource) : squares(groups, resource, total);
}

/** Of the nodes that are alive. */
export function fullness(all) {
  const nodes = all.filter((node) => !isDown(node));
  const used = sum(nodes.map((node) => Math.min(node.used, node.whole)));
  return percent(used, sum(nodes.map((node) => node.whole)));
}

function group(title, nodes, content, style) {
  const caption = title && h("h3", { title }, h("span", title), h("span.minor", fullness(nodes)));
  return h("div.group", { key: title, style }, caption, content);
}

function tiles(groups, resource) {
  const tile = (node) =>
    h(
      "a.tile",
      { key: node.name, href: nodeHref(node), class: heat(node), title: node.name },
      h("span.name", node.name),
      h(
        "span.spread",
        h("strong", isDown(node) ? "Down" : shareInUse(node)),
        node.status !== "ready" && h("span", statusOf(node)),
      ),
      h("span", usageOf(node, resource)),
      resource.includes("/") && node.whole <= MOST_PIPS && !isDown(node) && pips(node),
    );
  const block = ([title, nodes]) => group(title, nodes, h("div.tiles", nodes.map(tile)));
  return h("div.stack", groups.map(block));
}

/** One mark for each device. */
function pips({ used, whole, held }) {
  return h(
    "span.pips",
    Array.from({ length: whole }, (_, n) =>
      h("i", { class: n < used - held ? "on" : n < used && "half" }),
    ),
  );
}

function squares(groups, resource, total) {
  const pitch = total > 2500 ? 11 : total > 800 ? 16 : 24;
  const room = Math.floor(((document.querySelector("main")?.clientWidth ?? 0) - MARGIN) / pitch);
  const largest = Math.max(...groups.map(([, nodes]) => nodes.length));
  const wanted = groups.length > 1 ? Math.ceil(Math.max(Math.sqrt(largest), 100 / pitch)) : room;
  const columns = Math.max(1, Math.min(wanted, room));
  const all = groups.flatMap(([, nodes]) => nodes);
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
  const onkeydown = (event) => {
    const index = all.findIndex((node) => node.name === pointed);
    if (event.key === "Enter" && index >= 0) visit(all[index]);
    if (!steps[event.key]) return;
    event.preventDefault();
    point(index < 0 ? all[0] : (all[index + steps[event.key]] ?? all[index]));
    document.querySelector(".tip")?.scrollIntoView({ block: "nearest" });
  };
  const onblur = () => queueMicrotask(() => point(null));
  const label = `Heat map of ${count(total, "node")}. Arrow keys choose one, and Enter opens it.`;
  const style = { width: `${columns * pitch}px` };
  return h(
    "div.squares",
    { tabindex: 0, role: "application", "aria-label": label, onkeydown, onblur },
    groups.map(([title, nodes]) =>
      group(title, nodes, grid(nodes, columns, pitch, resource), style),
    ),
  );
}

function visit(node) {
  pointed = null;
  location.assign(nodeHref(node));
}

function point(node) {
  if (pointed === (node?.name ?? null)) return;
  pointed = node?.name ?? null;
  redraw();
}

function grid(nodes, columns, pitch, resource) {
  const side = pitch - GAP;
  const corner = (index) => [(index % columns) * pitch, Math.floor(index / columns) * pitch];
  const paths = {};
  nodes.forEach((node, index) => {
    (paths[heat(node)] ??= []).push(`M${corner(index).join(" ")}h${side}v${side}h-${side}z`);
  });
  const under = ({ currentTarget, clientX, clientY }) => {
    const box = currentTarget.getBoundingClientRect();
    const [column, row] = [clientX - box.left, clientY - box.top].map((px) =>
      Math.floor(px / pitch),
    );
    return nodes[row * columns + column];
  };
  const index = nodes.findIndex((node) => node.name === pointed);
  const [x, y] = corner(index);
  return h(
    "div.cells",
    h(
      "svg",
      {
        width: columns * pitch,
        height: Math.ceil(nodes.length / columns) * pitch,
        onpointermove: (event) => point(under(event)),
        onpointerleave: () => point(null),
        onclick: (event) => under(event) && visit(under(event)),
      },
      Object.entries(paths).map(([kind, d]) =>
        h("path", { key: kind, class: kind, d: d.join("") }),
      ),
      index >= 0 && h("rect.pointed", { x, y, width: side, height: side }),
    ),
    index >= 0 && tip(nodes[index], resource, x, y + pitch),
  );
}

function tip(node, resource, x, y) {
  return h(
    "div.tip",
    { role: "status", style: { "--x": `${x}px`, top: `${y + 4}px` } },
    h("strong", node.name),
    h("div", `${shareInUse(node)} · ${usageOf(node, resource)} · ${statusOf(node)}`),
  );
}
