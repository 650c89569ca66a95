import { allPages } from "../core/api.js";
import { h } from "../core/dom.js";
import { amount, count, number, resourceTitle, resourcesOf } from "../core/format.js";
import { hrefWith, route } from "../core/route.js";
import { applicationTable } from "../parts/application-table.js";
import { search } from "../parts/controls.js";
import { isOpen, setOpen } from "../parts/folds.js";
import { icon } from "../parts/icons.js";
import { card, empty, heading, pairs, pill, table } from "../parts/layout.js";
import { link, queueLink } from "../parts/links.js";
import { QUEUE_LEGEND, legend, queueMeter } from "../parts/meters.js";
import { waitingList } from "../parts/pod-lists.js";

const ROWS = 100;

/** Gives each queue `inherited`: the tightest maximums of the queues above it. */
async function loadTree(get) {
  const pages = await allPages(get, ["queues"], { limit: 2000 });
  const items = pages.flatMap((page) => page.items);
  const ceilings = new Map();
  for (const each of items) {
    each.inherited = ceilings.get(each.parent) ?? {};
    const ceiling = { ...each.inherited };
    for (const [name, most] of Object.entries(each.maximum)) {
      ceiling[name] = Math.min(most, ceiling[name] ?? most);
    }
    ceilings.set(each.path, ceiling);
  }
  return { capacity: pages[0].capacity, items };
}

export const queues = {
  title: () => "Queues",
  local: ["search", "rows"],
  load: loadTree,
  view: (tree) => [
    heading("Queues", {
      below:
        "Each bar runs to the queue's maximum, or to a parent's, or to the cluster's capacity.",
      controls: search("Search queues"),
    }),
    treeCard(tree),
  ],
};

export const queue = {
  title: () => route.path[1],
  async load(get) {
    const filter = { queue: route.path[1] };
    const [own, tree, apps, waiting] = await Promise.all([
      get(["queues"], { ...filter, limit: 1 }),
      loadTree(get),
      get(["applications"], { ...filter, state: "active", limit: 20 }),
      get(["pods"], { ...filter, state: "waiting", limit: 100 }),
    ]);
    const [top] = own.items;
    const below = tree.items.filter((each) => `${each.path}.`.startsWith(`${top.path}.`));
    const items = below.length ? below : [{ ...top, inherited: {} }]; // It went in between.
    return { top, tree: { ...tree, items }, apps, waiting };
  },
  view({ top, tree, apps, waiting }) {
    const filter = { queue: top.path };
    const settings = [
      ["Kind", `${top.dynamic ? "Dynamic" : "Configured"} ${top.leaf ? "leaf" : "parent"}`],
      ["Most running applications", top.maxApplications || "No limit"],
      ...Object.entries(top.properties).map(([name, value]) => [name, h("code", value)]),
    ];
    return [
      heading(top.path, {
        above: [link("Queues", ["queues"]), top.parent && [" / ", queueLink(top.parent)]],
      }),
      treeCard(tree),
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

function treeCard({ items, capacity }) {
  const text = route.query.search?.trim().toLowerCase();
  const startsOpen = (each) => items.length <= ROWS || each === items[0];
  const shows = (each) => isOpen(each.path, startsOpen(each));
  const visible = text ? items.filter((each) => each.path.includes(text)) : unfolded(items, shows);
  const most = Number(route.query.rows) > 0 ? Number(route.query.rows) : ROWS;
  const shown = visible.slice(0, most);
  const name = (each) =>
    text
      ? h("span.name", queueLink(each.path))
      : branch(each, each.depth - items[0].depth, startsOpen(each));
  const columns = [
    ["Queue", name],
    ...resourcesIn(items).map((resource) => [
      resourceTitle(resource),
      (each) => figures(each, resource, capacity),
      "bar long",
    ]),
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

/** `pods` earns a column only if a queue limits or guarantees it. */
function resourcesIn(items) {
  const set = {};
  for (const each of items) Object.assign(set, each.guaranteed, each.maximum);
  const all = resourcesOf({ cpu: 0, memory: 0 }, items[0].used, items[0].pending, set);
  return all.filter((name) => name !== "pods" || name in set);
}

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
    h("span.name", queueLink(each.path, each.name)),
    each.children > 0 && !open && h("span.minor", count(each.children, "queue")),
    each.dynamic && pill("dynamic"),
    each.draining && pill("draining"),
  );
}

function figures(each, resource, capacity) {
  const [used, pending, guaranteed, maximum] = [
    each.used,
    each.pending,
    each.guaranteed,
    each.maximum,
  ].map((kind) => kind[resource]);
  const bound = (value, otherwise, say) =>
    h("span", value === undefined ? otherwise : say(amount(resource, value)));
  const [inherited, all] = [each.inherited[resource], capacity[resource] ?? 0];
  const top = each.parent ? "no max" : `capacity ${amount(resource, all)}`;
  const unlimited = inherited === undefined ? top : `within ${amount(resource, inherited)}`;
  return h(
    "div.gauge",
    { class: !(used || pending || guaranteed) && "idle" },
    h(
      "div.spread",
      h("span", h("strong", amount(resource, used ?? 0)), " used"),
      pending > 0 && h("span.queued", `${amount(resource, pending)} pending`),
    ),
    queueMeter(each, resource, maximum ?? inherited ?? all),
    h(
      "div.spread.minor",
      bound(guaranteed, "", (text) => `guaranteed ${text}`),
      bound(maximum, unlimited, (text) => `max ${text}`),
    ),
  );
}

function applicationCount(each) {
  const limit = each.maxApplications ? ` of ${number(each.maxApplications)}` : "";
  return [
    h("div", link(number(each.applications), ["applications"], { queue: each.path })),
    h("div.minor", `${number(each.runningApplications)}${limit} running`),
  ];
}
