import { h } from "../core/dom.js";
import {
  amount,
  count,
  duration,
  number,
  occupancy,
  outOf,
  percent,
  resourceTitle,
  resourcesOf,
} from "../core/format.js";
import { href, hrefWith } from "../core/route.js";
import { choice, chosen } from "../parts/controls.js";
import { card, empty, heading } from "../parts/layout.js";
import { link, queueLink } from "../parts/links.js";
import { QUEUE_LEGEND, legend, meter, queueMeter } from "../parts/meters.js";
import { waitingList } from "../parts/pod-lists.js";
import { usageChart } from "../parts/usage-chart.js";

const MOST_QUEUES = 6;
const RANGES = new Map([
  ["10m", 600],
  ["1h", 3600],
  ["6h", 21_600],
  ["24h", 86_400],
]);

export const overview = {
  title: () => "Overview",
  local: ["resource"],
  historySeconds: () => RANGES.get(chosen("range", [...RANGES.keys()])),
  load: (get) => get(["pods"], { state: "waiting", limit: 100 }),
  view(waiting, cluster) {
    const { capacity, used, pending, usage } = cluster;
    const wanted = (name) => used[name] || pending[name] || /^(cpu|memory|pods)$|gpu/.test(name);
    const resources = resourcesOf(capacity).filter((name) => capacity[name] && wanted(name));
    const resource = chosen("resource", resources) ?? "cpu";
    const ranges = choice(
      "Time range",
      "range",
      [...RANGES.keys()].map((each) => [each, each]),
    );
    const uptime = duration(cluster.time - cluster.started);
    return [
      heading("Overview", {
        below: `Corral ${cluster.version} · up for ${uptime}`,
        controls: census(cluster),
      }),
      resources.length
        ? [
            h(
              "div.resources",
              resources.map((name) => resourceCard(cluster, name, name === resource)),
            ),
            card(`${resourceTitle(resource)} by queue`, ranges, usageChart(usage, resource)),
          ]
        : h("section.card", empty("No nodes yet", "Capacity and usage appear once a node joins.")),
      h(
        "div.columns.even",
        card("Queues", link("All queues", ["queues"]), queueBars(cluster, resource)),
        card("Waiting longest", link("All waiting pods", ["pods"]), waitingList(waiting, 4)),
      ),
    ];
  },
};

function census({ counts }) {
  const stat = (value, label, target, tone) =>
    h(
      "a.stat",
      { href: target, class: value > 0 && tone },
      h("strong", number(value)),
      h("span", label),
    );
  return h(
    "div.census",
    stat(counts.applications.Running ?? 0, "running applications", href(["applications"])),
    stat(counts.placedPods, "placed pods", href(["pods"], { state: "bound" })),
    stat(counts.waitingPods, "waiting pods", href(["pods"]), "warn"),
    stat(counts.preemptedPods, "preempted so far", href(["events"], { show: "warnings" })),
    stat(
      counts.nodes,
      counts.cordonedNodes ? `nodes, ${number(counts.cordonedNodes)} cordoned` : "nodes",
      href(["nodes"]),
    ),
  );
}

function resourceCard(cluster, name, current) {
  const [whole, used, other, pending] = ["capacity", "used", "otherUse", "pending"].map(
    (kind) => cluster[kind][name] ?? 0,
  );
  const title = `${amount(name, other)} more is taken by other schedulers' pods, or is reserved`;
  return h(
    "a.card.resource",
    { key: name, href: hrefWith({ resource: name }), "aria-current": current || null },
    h(
      "div.spread",
      h("span.name", resourceTitle(name)),
      pending > 0 && h("span.queued", `${amount(name, pending)} pending`),
    ),
    h(
      "div",
      h("strong", percent(used, whole)),
      h("span.muted", ` ${occupancy(name, used, whole)}`),
    ),
    h(
      "div",
      { title: other > 0 && title },
      meter(whole, [
        ["used", used],
        ["other", other],
      ]),
    ),
  );
}

function queueBars({ queues, capacity }, resource) {
  if (!queues.length) return empty("No queues below root yet");
  const row = (queue) => {
    const [used, pending] = [queue.used[resource] ?? 0, queue.pending[resource] ?? 0];
    const most = queue.maximum[resource] ?? capacity[resource] ?? 0;
    return h(
      "div.gauge",
      { key: queue.path },
      h(
        "div.spread",
        h(
          "span",
          h("span.name", queueLink(queue.path, queue.name)),
          h("span.minor", ` · ${count(queue.applications, "application")}`),
        ),
        h(
          "span",
          pending > 0 && h("span.queued", `${amount(resource, pending)} pending · `),
          outOf(resource, used, most),
        ),
      ),
      queueMeter(queue, resource, most),
    );
  };
  const use = (queue) => queue.used[resource] ?? 0;
  const largest = queues.toSorted((a, b) => use(b) - use(a)).slice(0, MOST_QUEUES);
  return h(
    "div.stack",
    queues.filter((each) => largest.includes(each)).map(row),
    legend(QUEUE_LEGEND),
  );
}
