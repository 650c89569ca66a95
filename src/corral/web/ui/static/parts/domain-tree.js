// Domains as boxes within boxes, and their nodes as squares. Where there would be too many boxes,
// the lowest levels are left out until a domain above them is opened.

import { h } from "../core/dom.js";
import { amount, count, number, resourceTitle } from "../core/format.js";
import { href, hrefWith } from "../core/route.js";
import { heat, heatKinds } from "./heat-map.js";
import { legend } from "./meters.js";

const MOST_BOXES = 500;
const MOST_LINKS = 400; // Of nodes. Beyond that, a path for each colour is much quicker to draw.
const GAP = 2;
const natural = new Intl.Collator("en", { numeric: true }).compare;

export const treeLegend = (hasJob) =>
  legend([
    ...heatKinds(),
    ["lacking", "Has none"],
    ...(hasJob ? Object.entries({ job: "Its pods", "job-held": "Held for it" }) : []),
  ]);

/** Each label key without its prefix, unless two would then look the same. */
export function levelTitles(levels) {
  const short = levels.map((level) => level.split("/").at(-1));
  return new Set(short).size === levels.length ? short : levels;
}

export function spanText(span) {
  const titles = levelTitles(Object.keys(span));
  return Object.values(span)
    .map((domains, depth) => `${number(domains)}\u00a0×\u00a0${titles[depth]}`)
    .join(" · ");
}

export const freeRoom = ({ free, allocatable }, resource) =>
  allocatable
    ? `${amount(resource, free)} of ${amount(resource, allocatable)} ${resourceTitle(resource)} free`
    : `no ${resourceTitle(resource)}`;

export function domainTree(focus, { titles, resource }) {
  let [depth, row, boxes] = [focus.path.length, [focus], 0];
  while ((row = row.flatMap((each) => each.children)).length) {
    if (boxes && boxes + row.length > MOST_BOXES) break;
    [depth, boxes] = [depth + 1, boxes + row.length];
  }
  const pitch = focus.nodes > MOST_LINKS ? 12 : 22;
  return contents(focus, { titles, resource, depth, pitch, links: focus.nodes <= MOST_LINKS });
}

const nodesIn = (domain) => [...domain.children.flatMap(nodesIn), ...domain.own];

function contents(domain, look) {
  const { path, children, own } = domain;
  if (path.length >= look.depth && path.length) return squares(nodesIn(domain), look);
  const hasJob = (each) => Number(each.pods + each.held > 0);
  const shown = children
    .toSorted((a, b) => hasJob(b) - hasJob(a))
    .slice(0, MOST_BOXES)
    .sort((a, b) => natural(a.path.at(-1), b.path.at(-1)));
  return h(
    "ul.domains",
    shown.map((each) => box(each, look)),
    own.length > 0 &&
      h(
        "li.domain.unlabelled",
        h("div.caption", h("span.muted", `No ${look.titles[path.length]} label`)),
        squares(own, look),
      ),
    shown.length < children.length &&
      h("li.muted", `And ${count(children.length - shown.length, "more domain")}`),
  );
}

function box(domain, look) {
  const { id, path, pods, held, free, allocatable, nodes, idleNodes } = domain;
  const level = look.titles[path.length - 1];
  const isLowest = path.length >= look.depth;
  const prefix = !isLowest && h("span.muted", level, " ");
  const idle = `${number(idleNodes)} of ${count(nodes, "node")} idle`;
  const room = freeRoom(domain, look.resource) + (allocatable ? `, ${idle}` : "");
  const brief = allocatable ? `${amount(look.resource, free)} free` : "has none";
  return h(
    "li.domain",
    { key: id, class: `${isLowest ? "lowest" : "upper"} ${pods + held ? "has-job" : ""}` },
    h(
      "div.caption",
      { title: `${level} ${path.join(" / ")}: ${room}` },
      h("a", { href: hrefWith({ within: id }) }, prefix, path.at(-1)),
      h("span.minor", isLowest ? brief : room),
    ),
    contents(domain, look),
    pods + held > 0 && h("div.share", shareOfJob(domain)),
  );
}

const shareOfJob = ({ pods, held }) =>
  [pods && count(pods, "pod"), held && `${number(held)} held`].filter(Boolean).join(", ");

function kind(node) {
  if (node.pods || node.held) return node.pods ? "job" : "job-held";
  return node.whole ? heat(node) : "lacking";
}

function squares(unsorted, { pitch, links, resource }) {
  const nodes = unsorted.toSorted((a, b) => natural(a.name, b.name));
  const wanted = Math.max(links ? 8 : 10, Math.ceil(Math.sqrt(nodes.length)));
  const columns = Math.min(nodes.length, wanted);
  const side = pitch - GAP;
  const outline = (index) =>
    `M${(index % columns) * pitch} ${Math.floor(index / columns) * pitch}h${side}v${side}h-${side}z`;
  const link = (node, index) => {
    const room = freeRoom({ free: node.whole - node.used, allocatable: node.whole }, resource);
    return h(
      "a",
      { key: node.name, href: href(["nodes", node.name]) },
      h("title", [node.name, room, shareOfJob(node)].filter(Boolean).join(" · ")),
      h("path", { class: kind(node), d: outline(index) }),
    );
  };
  const together = ([name, indexes]) =>
    h("path", { key: name, class: name, d: indexes.map(outline).join("") });
  const [width, height] = [columns, Math.ceil(nodes.length / columns)].map((n) => n * pitch - GAP);
  return h(
    "svg.members",
    { width, height, viewBox: `0 0 ${width} ${height}`, "aria-hidden": !links || null },
    links
      ? nodes.map(link)
      : [...Map.groupBy(nodes.keys(), (index) => kind(nodes[index]))].map(together),
  );
}
