import { allPages } from "../core/api.js";
import { h } from "../core/dom.js";
import {
  amount,
  count,
  isDevice,
  number,
  resourceTitle,
  resourcesOf,
  sum,
} from "../core/format.js";
import { route } from "../core/route.js";
import { choice, chosen, dropdown, passed, search } from "../parts/controls.js";
import { ALL_GPUS, gpuSummary } from "../parts/devices.js";
import { fullness, heatLegend, heatMap, isDown, nodeGauge, shareInUse } from "../parts/heat-map.js";
import { card, empty, heading, nodeStatus, pill, resourceColumns, table } from "../parts/layout.js";
import { nodeLink } from "../parts/links.js";

const MOST_GROUPS = 300;
const ROWS = 25;
const STATUSES = ["", "ready", "tainted", "reserved", "cordoned", "down"];
// A node that is down has no room, so it never comes first among the emptiest.
const load = (node) => (isDown(node) ? 1 : node.used / node.whole);
const ORDERS = {
  name: () => 0, // As the API sends them.
  fullest: (a, b) => load(b) - load(a),
  emptiest: (a, b) => load(a) - load(b),
};

export const nodes = {
  title: () => "Nodes",
  local: ["status", "order"],
  async load(get) {
    const query = { ...passed("search"), groupBy: route.query.group, limit: 10_000 };
    const pages = await allPages(get, ["nodes"], query);
    const [{ labels, gpus }] = pages;
    const resources = [...pages[0].resources, ...(gpus ? [ALL_GPUS] : [])];
    // The API leaves out the columns of rare resources unless it is asked.
    const { resource } = route.query;
    if (pages[0].resources.includes(resource) && !pages[0].used[resource]) {
      return {
        resources,
        labels,
        items: rows(await allPages(get, ["nodes"], { ...query, resource })),
      };
    }
    return { resources, labels, items: rows(pages) };
  },
  view({ resources: offered, labels, items }, { capacity, gpus }) {
    // GPUs of every kind earn a choice of their own if some are not a resource of their nodes.
    const plain = offered.filter((name) => name.endsWith("/gpu") && !isDevice(name));
    const counted = sum(plain.map((name) => capacity[name] ?? 0));
    const hasDevices =
      gpus && (gpus.capacity > 1000 * counted || route.query.resource === ALL_GPUS);
    const all = hasDevices ? { ...capacity, [ALL_GPUS]: gpus.capacity } : capacity;
    const resources = resourcesOf(all).filter((name) => all[name] && offered.includes(name));
    const resource = chosen("resource", resources);
    const status = chosen("status", STATUSES);
    const matching = items.filter(
      (node) => !status || (isDown(node) ? "down" : node.status) === status,
    );
    const shown = matching
      .map((node) => ({ ...node, ...node.figures(resource) }))
      .filter((node) => node.whole > 0)
      .sort(ORDERS[chosen("order", Object.keys(ORDERS))]);
    const groupings = [...new Set([...labels, route.query.group])].filter(Boolean);
    return [
      heading("Nodes", {
        below: "What pods have requested of each node, with room that is reserved for them.",
        controls: [gpus && h("span.muted", gpuSummary(gpus)), search("Search nodes")],
      }),
      resources.length > 0 &&
        h(
          "div.controls",
          choice(
            "Resource",
            "resource",
            resources.map((name) => [name, resourceTitle(name)]),
          ),
          dropdown("Group by", "group", [
            ["", "Not grouped"],
            ...groupings.map((label) => [label, `By ${label}`]),
          ]),
          dropdown(
            "Status",
            "status",
            STATUSES.map((each) => [each, each ? `Only ${each}` : "Any status"]),
          ),
          dropdown("Order", "order", [
            ["name", "In order of name"],
            ["fullest", "Fullest first"],
            ["emptiest", "Emptiest first"],
          ]),
        ),
      shown.length
        ? [
            mapCard(shown, resource, matching.length),
            listCard(
              shown,
              resources.filter((name) => name !== ALL_GPUS),
            ),
          ]
        : h(
            "section.card",
            resources.length
              ? empty("No node matches")
              : empty("No nodes yet", "They appear as they join the cluster."),
          ),
    ];
  },
};

function rows(pages) {
  return pages.flatMap((page) =>
    page.names.map((name, index) => ({
      name,
      status: page.statuses[index],
      group: page.groups && (page.groups[index] ?? "Without this label"),
      figures: (resource) => figuresOf(page, index, resource),
    })),
  );
}

function figuresOf({ used, held, free, allocatable, gpus }, index, resource) {
  const columns =
    resource === ALL_GPUS
      ? [gpus?.taken, null, gpus?.free, gpus?.capacity]
      : [used, held, free, allocatable].map((each) => each[resource]);
  const at = (column) => columns[column]?.[index] ?? 0;
  return { used: at(0), held: at(1), free: at(2), whole: at(3) };
}

function mapCard(shown, resource, total) {
  const groups = [...Map.groupBy(shown, (node) => node.group ?? "")];
  groups.sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }));
  const tooMany = groups.length > MOST_GROUPS;
  const [free, down] = [sum(shown.map((node) => node.free)), shown.filter(isDown).length];
  const remarks = [
    `${count(shown.length, "node")}, ${fullness(shown)} taken, ${amount(resource, free)} free.`,
    down > 0 && `Not counted: ${number(down)} down.`,
    shown.length < total && `Not shown: ${number(total - shown.length)} without this resource.`,
    tooMany && `The label has ${number(groups.length)} values, too many to group by.`,
  ];
  return card(
    `${resourceTitle(resource)} heat map`,
    heatLegend(),
    h(
      "div.stack",
      heatMap(tooMany ? [["", shown]] : groups, resource),
      h("p.muted", remarks.filter(Boolean).join(" ")),
    ),
  );
}

function listCard(shown, resources) {
  const usage = (node, resource) => {
    const figures = { ...node.figures(resource), status: node.status };
    if (!figures.whole) return h("span.minor", "–");
    return nodeGauge(figures, resource, isDown(node) ? "" : shareInUse(figures));
  };
  const columns = [
    ["Node", (node) => h("span.name", nodeLink(node.name)), "names"],
    ["Status", (node) => pill(nodeStatus(node.status))],
    ...resourceColumns(resources, usage, 330, (node, name) => node.figures(name).whole > 0),
  ];
  const aside = shown.length > ROWS && `The first ${ROWS}. Search or change the order for others.`;
  return card(
    "All resources",
    aside,
    table(columns, shown.slice(0, ROWS), (node) => node.name),
  );
}
