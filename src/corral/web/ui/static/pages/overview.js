import { h } from "../core/dom.js";
import {
  amount,
  count,
  duration,
  isModel,
  number,
  outOf,
  percent,
  plural,
  resourceTitle,
  resourcesOf,
} from "../core/format.js";
import { href, hrefWith } from "../core/route.js";
import { chosen } from "../parts/controls.js";
import { ALL_GPUS, STRANDED, gpuAmount } from "../parts/devices.js";
import { card, empty, heading, pill } from "../parts/layout.js";
import { link, queueLink } from "../parts/links.js";
import { QUEUE_LEGEND, legend, meter, queueMeter } from "../parts/meters.js";
import { waitingList } from "../parts/pod-lists.js";
import { rangeChoice, rangeSeconds, resourcesInUse, usageChart } from "../parts/usage-chart.js";

const MOST_QUEUES = 6;

export const overview = {
  title: () => "Overview",
  local: ["resource"],
  historySeconds: rangeSeconds,
  load: (get) => get(["pods"], { state: "waiting", limit: 100 }),
  view(waiting, cluster) {
    const { capacity, usage } = cluster;
    const inUse = resourcesInUse(usage);
    const resources = resourcesOf(usage.used).filter(
      (name) => inUse.includes(name) || (capacity[name] && /^(cpu|memory|pods)$|gpu/.test(name)),
    );
    const resource = chosen("resource", resources) ?? "cpu";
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
            card(`${resourceTitle(resource)} by queue`, rangeChoice(), usageChart(usage, resource)),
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

function census({ counts, gpus }) {
  const running = counts.applications.Running ?? 0;
  const cordoned = counts.cordonedNodes ? `, ${number(counts.cordonedNodes)} cordoned` : "";
  const stat = (value, label, target, tone) =>
    h(
      "a.stat",
      { href: target, class: value > 0 && tone },
      h("strong", number(value)),
      h("span", label),
    );
  return h(
    "div.census",
    stat(
      running,
      plural(running, "running application"),
      href(["applications"], { state: "running" }),
    ),
    stat(counts.boundPods, plural(counts.boundPods, "bound pod"), href(["pods"], { state: "bound" })),
    stat(counts.waitingPods, plural(counts.waitingPods, "waiting pod"), href(["pods"]), "warn"),
    stat(counts.preemptedPods, "preempted so far", href(["pods"], { state: "preempted" })),
    stat(counts.nodes, plural(counts.nodes, "node") + cordoned, href(["nodes"])),
    counts.downNodes > 0 &&
      stat(counts.downNodes, "down", href(["nodes"], { status: "down" }), "bad"),
    gpus &&
      h(
        "a.stat",
        { href: href(["nodes"], { resource: ALL_GPUS }), title: STRANDED },
        h("strong", gpuAmount(gpus.stranded)),
        h("span", "GPUs stranded"),
      ),
  );
}

function resourceCard(cluster, name, current) {
  const kinds = ["capacity", "used", "inUse", "held", "otherUse", "unavailable", "pending"];
  const [whole, charged, used, held, beside, unavailable, pending] = kinds.map(
    (kind) => cluster[kind][name] ?? 0,
  );
  const foreign = Math.max(0, charged + beside - used - held);
  const parts = [
    ["held", held, "held"],
    ["other", foreign, "by other schedulers"],
    ["refused", unavailable, "out of service"],
  ].filter(([, value]) => value > 0);
  const without = isModel(name) ? " in use" : " in use, and no node has any";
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
      h("strong", whole ? percent(used, whole) : amount(name, used)),
      h("span.muted", whole ? ` ${outOf(name, used, whole)}` : without),
    ),
    whole > 0 && meter(whole, [["used", used], ...parts]),
    h("div.minor", parts.map(([, value, text]) => `${amount(name, value)} ${text}`).join(" · ")),
  );
}

function queueBars({ queues, capacity }, resource) {
  if (!queues.length) return empty("No queues below root yet");
  const row = (queue) => {
    const [used, pending] = [queue.inUse[resource] ?? 0, queue.pending[resource] ?? 0];
    const most = queue.effectiveMaximum[resource] ?? capacity[resource] ?? 0;
    return h(
      "div.gauge",
      { key: queue.path },
      h(
        "div.spread",
        h(
          "span",
          h("span.name", queueLink(queue.path, queue.name)),
          h("span.minor", ` · ${count(queue.applications, "application")} `),
          queue.shortfall[resource] > 0 && pill("starved"),
        ),
        h(
          "span",
          pending > 0 && h("span.queued", `${amount(resource, pending)} pending · `),
          most ? outOf(resource, used, most) : amount(resource, used),
        ),
      ),
      queueMeter(queue, resource, most),
    );
  };
  const use = (queue) => (queue.used[resource] ?? 0) + (queue.shortfall[resource] ?? 0);
  const wants = (queue) => queue.pending[resource] ?? 0;
  const largest = queues
    .toSorted((a, b) => use(b) - use(a) || wants(b) - wants(a))
    .slice(0, MOST_QUEUES);
  return h(
    "div.stack",
    queues.filter((each) => largest.includes(each)).map(row),
    legend(QUEUE_LEGEND),
  );
}
