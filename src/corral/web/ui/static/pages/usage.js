// The usage report: who used what over a period, from the history.

import { h } from "../core/dom.js";
import {
  capitalised,
  count,
  dateAndTime,
  duration,
  moment,
  number,
  resourceTitle,
  resourcesOf,
} from "../core/format.js";
import { hrefWith, route } from "../core/route.js";
import { chips, choice, chosen, passed } from "../parts/controls.js";
import { card, empty, heading, table, twoLines } from "../parts/layout.js";
import { periodChart } from "../parts/period-chart.js";

const PERIODS = [
  ["30d", "30 days", 30 * 86400],
  ["7d", "7 days", 7 * 86400],
  ["24h", "24 hours", 86400],
  ["1h", "1 hour", 3600],
];
const DIMENSIONS = ["queue", "user", "namespace", "application"];
const FILTERS = ["queue", "user", "namespace"];
const MODEL = "gpu.corral.io/";
const ROWS = 100;
// A report can take a second to make, so a long period is not asked for at every update.
const SHARE_OF_PERIOD_THAT_IS_FRESH = 1 / 2000;
const LONGEST_FRESH_SECONDS = 60;

const figure = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const usage = {
  title: () => "Usage",
  async load(get, previous) {
    if (previous && performance.now() < previous.freshUntil) return previous;
    const ask = (since, chart) =>
      get(["usage"], {
        ...passed("until", ...FILTERS),
        since,
        by: chosen("by", DIMENSIONS),
        limit: ROWS,
        chart,
      });
    let since = route.query.since || previous?.since || PERIODS[0][0];
    let resource = route.query.resource || previous?.resource || "cpu";
    let report = await ask(since, resource);
    if (!previous) {
      // Unless told otherwise, show GPUs if there are any, and no longer a period than is recorded.
      const asked = `${since} ${resource}`;
      const age = report.until - report.recordedSince;
      const gpu = resourcesOf(report.total.seconds).find((name) => /\/gpu$|^gpu\./.test(name));
      since = route.query.since || (PERIODS.findLast(([, , span]) => span >= age) ?? PERIODS[0])[0];
      resource = route.query.resource || gpu || resource;
      if (`${since} ${resource}` !== asked) report = await ask(since, resource);
    }
    const fresh = (report.until - report.since) * SHARE_OF_PERIOD_THAT_IS_FRESH;
    const freshUntil = performance.now() + 1000 * Math.min(fresh, LONGEST_FRESH_SECONDS);
    return { report, since, resource, freshUntil };
  },
  view: ({ report, since, resource }) => [
    heading("Usage", { below: provenance(report) }),
    h(
      "div.controls",
      choice("Period", "since", PERIODS, since),
      choice(
        "Rows",
        "by",
        DIMENSIONS.map((each) => [each, capitalised(each)]),
      ),
      chips("until", ...FILTERS),
    ),
    report.rows.length
      ? [chart(report, resource), rows(report, resource)]
      : h("section.card", empty("Nothing ran in this period")),
  ],
};

function provenance({ since, until, recordedSince, durable, dropped }) {
  const complete = `complete since ${dateAndTime(recordedSince)}`;
  return [
    `From ${dateAndTime(since)} to ${moment(until)}.`,
    !durable && `The history is in memory, and ${complete}.`,
    durable && recordedSince >= since && `The history is ${complete}.`,
    dropped > 0 && `${count(dropped, "record")} went missing while the database was away.`,
  ]
    .filter(Boolean)
    .join(" ");
}

const titleOf = (name) => (name.startsWith(MODEL) ? name.slice(MODEL.length) : resourceTitle(name));
const isBytes = (name) => /^(memory|ephemeral-storage|hugepages-.*)$/.test(name);
const unitOf = (name) => `${isBytes(name) ? "GiB" : titleOf(name)}-hours`;
const nameOf = (row) => row.application ?? row.queue ?? row.user ?? row.namespace;

function hours(resource, seconds) {
  const unit = isBytes(resource) ? 2 ** 30 : resource === "cpu" ? 1000 : 1;
  const value = (seconds ?? 0) / 3600 / unit;
  return value ? (value < 100 ? figure.format(value) : number(value)) : "–";
}

function chart(report, resource) {
  const { seconds, placeholderSeconds, heldSeconds } = report.total;
  const names = resourcesOf(seconds, placeholderSeconds, heldSeconds, { [resource]: 0 });
  const option = (name) => h("option", { key: name, value: name }, titleOf(name));
  const onchange = (event) => location.assign(hrefWith({ resource: event.target.value }));
  return card(
    `${titleOf(resource)} in use`,
    h("select", { "aria-label": "Resource", value: resource, onchange }, names.map(option)),
    periodChart(report, resource, nameOf, (each) => `${hours(resource, each)}\u00a0h`),
  );
}

function rows(report, resource) {
  const { by, total } = report;
  const narrower = by === "queue" ? "user" : "application";
  const who = (row) => {
    if (row === total) return h("strong", "Total");
    if (by !== "application") {
      const href = hrefWith({ [by]: row[by], by: narrower });
      return h("a.name", { href }, row[by] || "none");
    }
    const where = [row.namespace, row.queue, row.user].join(" · ");
    return twoLines(h("span.name", row.application), where);
  };
  const models = (row) =>
    Object.entries(row.gpuSeconds)
      .filter(([model]) => model !== "unknown")
      .map(([model, seconds]) => h("div.minor", `${model} ${hours("", seconds)}`));
  const part = (title, key) => [title, (row) => hours(resource, row[key][resource]), "figure"];
  const waits = (row) =>
    row.pods ? twoLines(duration(row.meanWait), `up to ${duration(row.longestWait)}`) : "–";
  const columns = [
    [capitalised(by), who, "prose"],
    [
      "Used",
      (row) => [hours(resource, row.seconds[resource]), resource.endsWith("/gpu") && models(row)],
      "figure",
    ],
    part("Preempted", "preemptedSeconds"),
    part("Placeholders", "placeholderSeconds"),
    part("Held", "heldSeconds"),
    ["Pods", (row) => number(row.pods), "figure"],
    ["Wait", waits, "figure"],
  ];
  const keyOf = (row) => JSON.stringify([row.namespace, row.application, row.queue, row.user]);
  return card(
    capitalised(unitOf(resource)),
    report.isCut && `The largest ${ROWS}${by === "application" ? " by GPU, then CPU" : ""}`,
    table(columns, [...report.rows, total], keyOf),
    h(
      "p.muted",
      "Preempted is the part of Used that was lost. ",
      "Placeholders and room that was held idle are not in Used.",
    ),
  );
}
