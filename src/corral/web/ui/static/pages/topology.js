import { h } from "../core/dom.js";
import { count, number, resourceTitle, resourcesOf } from "../core/format.js";
import { encodePath, hrefWith, route } from "../core/route.js";
import { chips, choice } from "../parts/controls.js";
import { domainTree, freeRoom, levelTitles, spanText, treeLegend } from "../parts/domain-tree.js";
import { card, empty, facts, heading, notice } from "../parts/layout.js";
import { appLink } from "../parts/links.js";

const SETTING = "corral.topology.levels";

export const topology = {
  title: () => "Topology",
  local: ["within"],
  async load(get) {
    const { resource, namespace, application, run } = route.query;
    const job = application && { namespace, application, run };
    try {
      return await get(["topology"], { resource, ...job });
    } catch (error) {
      // The tree outlasts the job that a link showed on it, and the last node with a resource.
      if (error.status !== 404) throw error;
      const plain = await get(["topology"]);
      if (!resource || plain.resources.includes(resource)) {
        return { ...(await get(["topology"], { resource })), missing: application };
      }
      return job ? get(["topology"], job) : plain;
    }
  },
  view(data) {
    const { levels, resource, resources, span, missing } = data;
    const below = "Free room in each domain. Room that is held for waiting work is not free.";
    if (!levels.length) {
      const advice = ["Name the node labels of blocks and racks in ", h("code", SETTING), "."];
      return [heading("Topology"), h("section.card", empty("No levels are set", advice))];
    }
    const domains = linked(data);
    const [root] = domains;
    const focus = domains.find((each) => each.id === route.query.within) ?? root;
    const titles = levelTitles(levels);
    const { namespace, application, run } = route.query;
    const hasJob = application && !missing;
    const size = (domain) => domain.pods + domain.held;
    const home = domains.findLast((each) => each.parent && size(each) && size(each) === size(root));
    const offered = resourcesOf(Object.fromEntries(resources.map((name) => [name, 1])));
    const census = titles.map((title, depth) => {
      const all = domains.filter((each) => each.path.length === depth + 1);
      const idle = all.filter((each) => each.free > 0 && each.free === each.allocatable).length;
      return [title, [number(all.length), h("div.minor", `${number(idle)} wholly free`)]];
    });
    return [
      heading("Topology", { below }),
      h(
        "div.controls",
        choice(
          "Resource",
          "resource",
          offered.map((name) => [name, resourceTitle(name)]),
          resource,
        ),
        chips("application"),
      ),
      missing && notice("warn", "No such application.", `${missing} is not known any more.`),
      facts([
        ...census,
        ["Nodes", [number(root.nodes), h("div.minor", `${number(root.idleNodes)} wholly free`)]],
        hasJob
          ? [
              "Application",
              [
                appLink(namespace, application, run),
                h("div.minor", root.pods ? spanText(span) : "no pod is bound"),
                home && h("div.minor", "all in ", domainLink(home, titles)),
              ],
            ]
          : ["Application", h("span.minor", "To draw one here, follow the Span on its page")],
      ]),
      root.nodes
        ? card(
            "Domains",
            treeLegend(hasJob),
            h(
              "div.stack",
              h(
                "div.spread",
                h("div.trail", trail(focus, titles)),
                h("span.muted", `${freeRoom(focus, resource)} on ${count(focus.nodes, "node")}`),
              ),
              domainTree(focus, { titles, resource }),
            ),
          )
        : h("section.card", empty("No nodes yet", "They appear as they join the cluster.")),
    ];
  },
};

/** Give each domain its `parent`, its `children` and the nodes that are in none of those. */
function linked({ domains, nodes }) {
  const latest = [];
  const all = domains.map((each) => {
    const depth = each.path.length;
    const parent = latest[depth - 1];
    const id = depth ? `/${encodePath(each.path)}` : "";
    latest[depth] = { ...each, id, parent, children: [], own: [] };
    parent?.children.push(latest[depth]);
    return latest[depth];
  });
  nodes.names.forEach((name, index) =>
    all[nodes.domains[index]].own.push({
      name,
      status: nodes.faults[index] ?? (nodes.cordoned[index] ? "cordoned" : "ready"),
      whole: nodes.allocatable[index],
      used: nodes.allocatable[index] - nodes.free[index],
      pods: nodes.pods[index],
      held: nodes.held[index],
    }),
  );
  return all;
}

const titleOf = ({ path }, titles) =>
  path.length ? `${titles[path.length - 1]} ${path.at(-1)}` : "Whole cluster";
const domainLink = (domain, titles) =>
  h("a", { href: hrefWith({ within: domain.id }) }, titleOf(domain, titles));

function trail(domain, titles, isLast = true) {
  const step = isLast ? h("strong", titleOf(domain, titles)) : domainLink(domain, titles);
  return [domain.parent && [trail(domain.parent, titles, false), " / "], step];
}
