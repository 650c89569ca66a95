import { h } from "../core/dom.js";
import { count, moment, number } from "../core/format.js";
import { icon } from "../parts/icons.js";
import { card, empty, heading, notice, pairs, table } from "../parts/layout.js";

// Lines without a warning are drawn in runs, since a file can have tens of thousands.
const RUN = 200;

export const configuration = {
  title: () => "Configuration",
  load: (get) => get(["config"]),
  view(config) {
    const { checksum, queues, settings, warnings, health } = config;
    const failing = health.filter((check) => !check.succeeded);
    const passing = health.filter((check) => check.succeeded);
    const rows = Object.entries(settings).map(([key, value]) => [key, h("code", value)]);
    const inFile = ({ key, line }) => line > 0 && !(key in settings);
    const marked = warnings.filter(inFile).map(({ line }) => line);
    return [
      heading("Configuration", { below: "Change it in the scheduler's ConfigMaps." }),
      pendingCard(config),
      warnings.length > 0 &&
        card(
          "Warnings",
          count(warnings.length, "warning"),
          h(
            "div.stack",
            warnings.map((each) => problem("warn", each, inFile(each) && "line")),
          ),
        ),
      h(
        "div.columns",
        card(
          "Queue file",
          [
            "In force ",
            checksum && h("code", { title: `Checksum ${checksum}` }, checksum.slice(0, 12)),
          ],
          queues
            ? source(queues, new Set(marked), "line", "queues.yaml")
            : empty("The default queues", "Each namespace gets a queue of its own."),
        ),
        h(
          "div.stack",
          card(
            "Settings",
            "In force",
            rows.length ? pairs(rows) : h("p.muted", "Every setting has its default."),
          ),
          card(
            "Health",
            h(
              "span.pill",
              { class: failing.length ? "bad" : "good" },
              `${number(passing.length)} of ${count(health.length, "check")} pass`,
            ),
            h("ul.checks", [...failing, ...passing].map(check)),
          ),
        ),
      ),
    ];
  },
};

/** What the ConfigMaps have that is not in force. */
function pendingCard({ errors, pending, pendingQueues, queues, queuesKey, written, hotRefresh }) {
  if (!errors.length && !pending.length && pendingQueues === null) return null;
  const inFile = ({ key, line }) => line > 0 && key.startsWith(queuesKey) && pendingQueues;
  const value = (text) => (text === null ? h("span.muted", "Not set") : h("code", text));
  const columns = [
    ["Setting", (each) => each.key, "names"],
    ["In force", (each) => value(each.inForce), "names"],
    ["Written", (each) => value(each.written), "names"],
  ];
  const marked = errors.length
    ? errors.filter(inFile).map(({ line }) => line)
    : newLines(pendingQueues ?? "", queues);
  const when = errors.length
    ? "Not in force until the errors are corrected."
    : `Not in force until a restart${hotRefresh ? "" : ", as hot refresh is off"}.`;
  return card(
    errors.length ? "Refused" : "Pending",
    `${when} Read at ${moment(written)}.`,
    h(
      "div.stack",
      errors.map((each) => problem("bad", each, inFile(each) && "written")),
      pending.length > 0 && table(columns, pending, (each) => each.key),
      pendingQueues === "" && h("p", `${queuesKey} is gone, which gives the default queues.`),
      pendingQueues && source(pendingQueues, new Set(marked), "written", `${queuesKey} as written`),
    ),
  );
}

/** The numbers of the lines from the first that differs to the last, up to a run of them. */
function newLines(text, before) {
  const [lines, old] = [text, before].map((each) => each.split("\n"));
  const first = lines.findIndex((line, index) => line !== old[index]);
  const last = lines.findLastIndex(
    (line, index) => line !== old[index + old.length - lines.length],
  );
  const length = first < 0 ? 0 : Math.min(Math.max(last - first + 1, 1), RUN);
  return Array.from({ length }, (_, index) => first + index + 1);
}

function problem(tone, { text, line }, prefix) {
  const show = () => document.getElementById(`${prefix}-${line}`)?.focus();
  return notice(tone, "", text, prefix && h("button", { onclick: show }, `Show line ${line}`));
}

function check({ name, description, succeeded, diagnosis }) {
  return h(
    "li",
    { class: succeeded ? "good" : "bad" },
    icon(succeeded ? "check" : "close"),
    h("div", h("div", name), h("div.minor", description), !succeeded && h("strong", diagnosis)),
  );
}

/** Each of the `marked` lines gets an ID that starts with `prefix`. */
function source(text, marked, prefix, label) {
  const runs = [];
  text
    .replace(/\n$/, "")
    .split("\n")
    .forEach((line, index) => {
      const last = runs.at(-1);
      const warned = marked.has(index + 1);
      if (last && !warned && !last.warned && last.lines.length < RUN) last.lines.push(line);
      else runs.push({ first: index + 1, warned, lines: [line] });
    });
  const run = ({ first, warned, lines }) =>
    h(
      "div.run",
      { class: warned && "warned", id: warned && `${prefix}-${first}`, tabindex: warned && -1 },
      h("pre.numbers", { "aria-hidden": true }, lines.map((_, index) => first + index).join("\n")),
      h("pre", `${lines.join("\n")}\n`),
    );
  return h(
    "div.source",
    { tabindex: 0, role: "region", "aria-label": label },
    h("div", runs.map(run)),
  );
}
