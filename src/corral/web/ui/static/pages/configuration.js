import { h } from "../core/dom.js";
import { count, number } from "../core/format.js";
import { icon } from "../parts/icons.js";
import { card, empty, heading, notice, pairs } from "../parts/layout.js";

// Lines without a warning are drawn in runs, since a file can have tens of thousands.
const RUN = 200;

export const configuration = {
  title: () => "Configuration",
  load: (get) => get(["config"]),
  view({ checksum, queues, settings, warnings, health }) {
    const failing = health.filter((check) => !check.succeeded);
    const passing = health.filter((check) => check.succeeded);
    const rows = Object.entries(settings).map(([key, value]) => [key, h("code", value)]);
    const inFile = ({ key, line }) => line > 0 && !(key in settings);
    const marked = warnings.filter(inFile).map(({ line }) => line);
    return [
      heading("Configuration", {
        below: "What is in force now. Change it in the scheduler's ConfigMaps.",
      }),
      warnings.length > 0 &&
        card(
          "Warnings",
          count(warnings.length, "warning"),
          h(
            "div.stack",
            warnings.map((each) => warning(each, inFile(each))),
          ),
        ),
      h(
        "div.columns",
        card(
          "Queue file",
          checksum && h("code", { title: `Checksum ${checksum}` }, checksum.slice(0, 12)),
          queues
            ? source(queues, new Set(marked))
            : empty(
                "The default queues",
                "No queues.yaml is set, so each namespace gets a queue of its own.",
              ),
        ),
        h(
          "div.stack",
          card(
            "Settings",
            !warnings.length && "No warnings",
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

function warning({ text, line }, inFile) {
  const show = () => document.getElementById(`line-${line}`)?.focus();

  return notice("warn", "", text, inFile && h("button", { onclick: show }, `Show line ${line}`));
}

function check({ name, description, succeeded, diagnosis }) {
  return h(
    "li",
    { class: succeeded ? "good" : "bad" },
    icon(succeeded ? "check" : "close"),
    h("div", h("div", name), h("div.minor", description), !succeeded && h("strong", diagnosis)),
  );
}

function source(text, marked) {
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
      { class: warned && "warned", id: warned && `line-${first}`, tabindex: warned && -1 },
      h("pre.numbers", { "aria-hidden": true }, lines.map((_, index) => first + index).join("\n")),
      h("pre", `${lines.join("\n")}\n`),
    );
  return h(
    "div.source",
    { tabindex: 0, role: "region", "aria-label": "queues.yaml" },
    h("div", runs.map(run)),
  );
}
