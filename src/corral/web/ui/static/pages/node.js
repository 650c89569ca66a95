import { h } from "../core/dom.js";
import { count, dateAndTime, resourceTitle, resourcesOf } from "../core/format.js";
import { route } from "../core/route.js";
import { devicesCard, gpuSummary } from "../parts/devices.js";
import { nodeGauge } from "../parts/heat-map.js";
import { card, empty, heading, nodeStatus, notice, pill, tags } from "../parts/layout.js";
import { link } from "../parts/links.js";
import { podTable } from "../parts/pod-lists.js";

const FAULTS = {
  notReady: "Kubernetes says that it is not ready.",
  unknown: "Its kubelet has stopped reporting, so its readiness is Unknown.",
};

export const node = {
  title: () => route.path[1],
  load: (get) => get(route.path),
  view(data) {
    const { name, status, labels, taints, allocatable, used, held, maintenance, gpus, pods } = data;
    const figures = (it) => ({
      used: used[it] ?? 0,
      held: held[it] ?? 0,
      whole: allocatable[it] ?? 0,
    });
    const usage = resourcesOf(allocatable, used)
      .filter((each) => allocatable[each] || used[each])
      .map((each) => nodeGauge({ ...figures(each), status }, each, resourceTitle(each)));
    const orNone = (texts) => (texts.length ? tags(texts) : h("p.muted", "None"));
    return [
      heading(name, { above: link("Nodes", ["nodes"]), beside: pill(nodeStatus(status)) }),
      FAULTS[status] &&
        notice("bad", "This node is down.", `${FAULTS[status]} Its room is not free.`),
      maintenance && notice("info", "Maintenance", `is due at ${dateAndTime(maintenance)}.`),
      h(
        "div.columns.even",
        card("Resources", gpus && gpuSummary(gpus), h("div.stack", usage)),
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
      devicesCard(data),
      card(
        "Pods",
        pods.next &&
          link(`All ${count(pods.total, "pod")}`, ["pods"], { node: name, state: "live" }),
        pods.total ? podTable(pods) : empty("No pods on this node"),
      ),
    ];
  },
};
