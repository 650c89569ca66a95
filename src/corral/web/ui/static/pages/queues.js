import { allPages } from "../core/api.js";
import { h } from "../core/dom.js";
import {
  amount,
  amounts,
  count,
  isModel,
  number,
  resourceTitle,
  resourcesOf,
} from "../core/format.js";
import { hrefWith, route } from "../core/route.js";
import { applicationTable } from "../parts/application-table.js";
import { choice, chosen, dropdown, search } from "../parts/controls.js";
import { isOpen, setOpen } from "../parts/folds.js";
import { icon } from "../parts/icons.js";
import { card, empty, heading, pairs, pill, resourceColumns, table } from "../parts/layout.js";
import { link, queueLink } from "../parts/links.js";
import { QUEUE_LEGEND, legend, queueMeter } from "../parts/meters.js";
import { waitingList } from "../parts/pod-lists.js";
import { rangeChoice, rangeSeconds, resourcesInUse, usageChart } from "../parts/usage-chart.js";

const ROWS = 100;

async function loadTree(get, queue) {
  const pages = await allPages(get, ["queues"], { queue, limit: 2000 });
  return { capacity: pages[0].capacity, items: pages.flatMap((page) => page.items) };
}

/** How far below its guarantee a queue waits, as a share of that. */
const starvation = ({ shortfall, guaranteed }) =>
  Math.max(0, ...Object.entries(shortfall).map(([name, owed]) => owed / guaranteed[name]));

const ORDERS = {
  tree: null,
  starved: (a, b) => starvation(b) - starvation(a),
  waiting: (a, b) => b.waitingPods - a.waitingPods,
};

export const queues = {
  title: () => "Queues",
  local: ["search", "rows", "show", "order"],
  load: (get) => loadTree(get),
  view: (tree) => [
    heading("Queues", {
      below: "Each bar runs to the maximum in effect, or else to the cluster's capacity.",
      controls: search("Search queues"),
    }),
    h(
      "div.controls",
      choice("Show", "show", [
        ["", "All"],
        ["starved", `Starved (${number(tree.items.filter(starvation).length)})`],
      ]),
      dropdown("Order", "order", [
        ["tree", "As a tree"],
        ["starved", "Furthest below the guarantee first"],
        ["waiting", "Most waiting pods first"],
      ]),
      h("span.minor", "A starved queue is below its guarantee, and has pods waiting."),
    ),
    treeCard(tree),
  ],
};

export const queue = {
  title: () => route.path[1],
  local: ["resource", "rows"],
  async load(get) {
    const filter = { queue: route.path[1] };
    const [tree, usage, apps, waiting] = await Promise.all([
      loadTree(get, filter.queue),
      get([...route.path, "usage"], { seconds: rangeSeconds() }),
      get(["applications"], { ...filter, state: "active", limit: 20 }),
      get(["pods"], { ...filter, state: "waiting", limit: 100 }),
    ]);
    return { top: tree.items[0], tree, usage, apps, waiting };
  },
  view({ top, tree, usage, apps, waiting }) {
    const filter = { queue: top.path };
    const settings = [
      ["Kind", `${top.dynamic ? "Dynamic" : "Configured"} ${top.leaf ? "leaf" : "parent"}`],
      ["Most running applications", slots(top) || "No limit"],
      ...Object.entries(top.properties).map(([name, value]) => [name, h("code", value)]),
    ];
    return [
      heading(top.path, {
        above: [link("Queues", ["queues"]), top.parent && [" / ", queueLink(top.parent)]],
      }),
      treeCard(tree),
      chartCard(top, usage),
      h(
        "div.columns",
        card(
          "Waiting longest",
          link(count(waiting.total, "waiting pod"), ["pods"], filter),
          waitingList(waiting, 6),
        ),
        card("Settings", null, pairs(settings)),
      ),
      card(
        "Applications",
        link(`All ${number(apps.total)}`, ["applications"], filter),
        apps.total ? applicationTable(apps) : empty("No active applications"),
      ),
    ];
  },
};

function slots({ effectiveMaxApplications: most, limitedBy }) {
  return most > 0 && [number(most), limitedBy.applications && `, by ${limitedBy.applications}`];
}

function chartCard(top, usage) {
  const inUse = resourcesInUse(usage);
  const resources = resourcesOf(usage.used).filter((it) => it === "cpu" || inUse.includes(it));
  const resource = chosen("resource", resources) ?? "cpu";
  const options = resources.map((name) => [name, resourceTitle(name)]);
  return card(
    `${resourceTitle(resource)} over time`,
    h("div.controls", options.length > 1 && choice("Resource", "resource", options), rangeChoice()),
    usageChart(usage, resource, top),
  );
}

function treeCard({ items, capacity }) {
  const text = route.query.search?.trim().toLowerCase();
  const startsOpen = (each) => items.length <= ROWS || each === items[0];
  const shows = (each) => isOpen(each.path, startsOpen(each));
  const onlyStarved = route.query.show === "starved";
  const order = ORDERS[chosen("order", Object.keys(ORDERS))];
  const isFlat = text || onlyStarved || order;
  const matches = (each) => each.path.includes(text ?? "") && (!onlyStarved || starvation(each));
  const visible = isFlat ? items.filter(matches).sort(order ?? (() => 0)) : unfolded(items, shows);
  const most = Number(route.query.rows) > 0 ? Number(route.query.rows) : ROWS;
  const shown = visible.slice(0, most);
  const name = (each) =>
    isFlat
      ? h("div.branch", h("div", h("span.name", queueLink(each.path)), marks(each)))
      : branch(each, each.depth - items[0].depth, startsOpen(each));
  const columns = [
    ["Queue", name, "names"],
    ...resourceColumns(
      resourcesIn(items),
      (each, it) => figures(each, it, capacity),
      400,
      concerns,
    ),
    ["Applications", applicationCount, "figure"],
  ];
  return card(
    "Queue tree",
    legend(QUEUE_LEGEND),
    shown.length ? table(columns, shown, (each) => each.path) : empty("No queue matches"),
    shown.length < visible.length &&
      h(
        "footer.pager",
        h("span.muted", `${number(shown.length)} of ${count(visible.length, "queue")}`),
        h("a.button", { href: hrefWith({ rows: most + ROWS }) }, "Show more"),
      ),
  );
}

/** A parent comes before its children, so one pass will do. */
function unfolded(items, shows) {
  const open = new Set([items[0].parent]);
  return items.filter((each) => {
    if (open.has(each.parent) && shows(each)) open.add(each.path);
    return open.has(each.parent);
  });
}

/** `pods`, or a model of GPU, earns a column only if a queue limits or guarantees it. */
function resourcesIn(items) {
  const set = {};
  for (const each of items) Object.assign(set, each.guaranteed, each.maximum);
  const all = resourcesOf({ cpu: 0, memory: 0 }, items[0].used, items[0].pending, set);
  return all.filter((name) => (name !== "pods" && !isModel(name)) || name in set);
}

const concerns = (each, resource) =>
  [each.used, each.pending, each.guaranteed, each.maximum].some((it) => resource in it);

function branch(each, depth, startsOpen) {
  const open = isOpen(each.path, startsOpen);
  const toggle = () => setOpen(each.path, !open, startsOpen);
  return h(
    "div.branch",
    { style: { "--depth": depth } },
    each.children
      ? h(
          "button.tool",
          { onclick: toggle, "aria-expanded": open, "aria-label": `Queues in ${each.path}` },
          icon("chevron"),
        )
      : h("span.twig"),
    h(
      "div",
      h("span.name", queueLink(each.path, each.name)),
      each.children > 0 && !open && h("span.minor", count(each.children, "queue")),
      marks(each),
    ),
  );
}

function marks(each) {
  const title = `It waits for ${amounts(each.shortfall)} that it is guaranteed`;
  return [
    starvation(each) > 0 && h("span", { title }, pill("starved")),
    each.dynamic && pill("dynamic"),
    each.draining && pill("draining"),
    each.paused && h("span", { title: each.paused.text }, pill("paused")),
  ];
}

function figures(each, resource, capacity) {
  const kinds = ["inUse", "held", "pending", "guaranteed", "effectiveMaximum", "limitedBy"];
  const [used, held, pending, guaranteed, most, parent] = kinds.map((it) => each[it][resource]);
  const [say, all] = [(value) => amount(resource, value), capacity[resource] ?? 0];
  const unlimited = each.parent || isModel(resource) ? "no max" : `capacity ${say(all)}`;
  const own = each.maximum[resource];
  const title = parent && `Set by ${parent}.${own === undefined ? "" : ` Its own is ${say(own)}.`}`;
  return h(
    "div.gauge",
    { class: !(used || held || pending || guaranteed) && "idle" },
    h(
      "div.spread",
      h("span", h("strong", say(used ?? 0)), " used"),
      pending > 0 && h("span.queued", `${say(pending)} pending`),
    ),
    queueMeter(each, resource, most ?? all),
    h(
      "div.spread.minor",
      h("span", guaranteed !== undefined && `guaranteed ${say(guaranteed)}`),
      h(
        "span",
        { title },
        most === undefined ? unlimited : `max ${say(most)}`,
        parent && `, by ${parent.split(".").at(-1)}`,
      ),
    ),
    held > 0 && h("div.minor", `${say(held)} held`),
  );
}

function applicationCount(each) {
  const most = each.effectiveMaxApplications;
  return [
    h("div", link(number(each.applications), ["applications"], { queue: each.path })),
    h(
      "div.minor",
      `${number(each.runningApplications)}${most ? ` of ${number(most)}` : ""} running`,
    ),
  ];
}
