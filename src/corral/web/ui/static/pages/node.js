import { h } from "../core/dom.js";
import { count, occupancy, outOf, resourcesOf } from "../core/format.js";
import { route } from "../core/route.js";
import { card, empty, heading, pill, tags } from "../parts/layout.js";
import { link } from "../parts/links.js";
import { gauge } from "../parts/meters.js";
import { podTable } from "../parts/pod-lists.js";

export const node = {
  title: () => route.path[1],
  load: (get) => get(route.path),
  view({ name, status, labels, taints, allocatable, used, pods }) {
    const usage = resourcesOf(allocatable, used)
      .filter((each) => allocatable[each] || used[each])
      .map((each) => nodeGauge(each, used[each] ?? 0, allocatable[each] ?? 0));
    const orNone = (texts) => (texts.length ? tags(texts) : h("p.muted", "None"));
    return [
      heading(name, { above: link("Nodes", ["nodes"]), beside: pill(status) }),
      h(
        "div.columns.even",
        card("Resources", null, h("div.stack", usage)),
        h(
          "div.stack",
          card(
            "Labels",
            null,
            orNone(
              Object.entries(labels)
                .map((pair) => pair.join("="))
                .sort(),
            ),
          ),
          card("Taints", null, orNone(taints)),
        ),
      ),
      card(
        "Pods",
        pods.next &&
          link(`All ${count(pods.total, "pod")}`, ["pods"], { node: name, state: "all" }),
        pods.total ? podTable(pods) : empty("No pods on this node"),
      ),
    ];
  },
};

function nodeGauge(resource, used, whole) {
  const full = used > whole ? `${outOf(resource, whole, whole)}, ` : "";
  return gauge(resource, used, whole, { text: full + occupancy(resource, used, whole) });
}
