// A shadow's verdict, and its differences by cause.

import { h } from "../core/dom.js";
import { count, dateAndTime, duration, number } from "../core/format.js";
import { card, heading, pairs, pill, since, table, twoLines } from "../parts/layout.js";

const EXAMPLES = 20;

export const shadow = {
  title: () => "Shadow",
  load: (get) => get(["shadow"], { limit: EXAMPLES }),
  view: (report) => [
    heading("Shadow", {
      beside: pill(report.verdict),
      below: "What Corral would have done otherwise than the scheduler that it watches.",
    }),
    card("Verdict", null, h("p", report.summary), figures(report)),
    report.causes.map((group) => groupCard(group, report)),
    report.findings.length > 0 &&
      card("Findings", null, h("ul.bullets", report.findings.map(finding))),
  ],
};

function figures({ time, since: began, agreement, judged, compared }) {
  const { bindings, preemptions, rejections, waits, skipped } = judged;
  return pairs(
    [
      // Rounded down, so that 100% means all.
      ["Agreement", agreement !== null && `${Math.floor(agreement * 10_000 + 1e-6) / 100}%`],
      ["Watched for", h("time", { title: dateAndTime(began) }, duration(time - began))],
      ["Bindings", number(bindings)],
      ["Preemptions", number(preemptions)],
      ["Rejections", number(rejections)],
      ["Overdue pods", number(waits)],
      ["Skipped", skipped > 0 && number(skipped)],
      [
        "Compared with YuniKorn",
        compared &&
          twoLines(
            `${count(compared.queues, "queue")}, ${count(compared.applications, "application")}`,
            since(compared.time, time),
          ),
      ],
    ],
    "facts",
  );
}

function groupCard(group, { differences, mismatches, time }) {
  const own = ({ cause }) => cause === group.cause;
  const rows = [
    ...differences.filter(own).map((each) => ({ ...each, subject: podName(each) })),
    ...mismatches.filter(own).slice(0, EXAMPLES),
  ];
  const sizes = [
    group.pods > 0 && count(group.pods, "pod"),
    group.mismatches > 0 && count(group.mismatches, "figure"),
  ];
  const more = group.pods + group.mismatches - rows.length;
  return card(
    group.link ? group.title : "Unexplained",
    sizes.filter(Boolean).join(" and "),
    pointers(group),
    table(
      [
        ["What", (each) => h("span.name", { title: each.subject }, each.subject), "names"],
        ["Difference", (each) => each.detail, "prose wide"],
        ["Seen", (each) => since(each.time, time)],
      ],
      rows,
      (each) => each.uid ?? `${each.subject} ${each.detail}`,
    ),
    more > 0 && h("p.minor", `And ${number(more)} more: see `, h("code", "corral shadow --json")),
  );
}

const podName = ({ namespace, name }) => `pod ${namespace}/${name}`;

const pointers = ({ link, setting }) =>
  link &&
  h("p.muted", "See ", h("code", link), setting && [". For YuniKorn's way: ", h("code", setting)]);

const finding = (each) => h("li", each.blocks ? h("strong", each.text) : each.text, pointers(each));
