// Users and groups, which differ only in name.

import { h } from "../core/dom.js";
import { amounts, count, number, percent, resourceTitle, resourcesOf } from "../core/format.js";
import { href, route } from "../core/route.js";
import { pager, passed, search, tabs } from "../parts/controls.js";
import { fold } from "../parts/folds.js";
import { empty, heading, table, twoLines } from "../parts/layout.js";
import { groupLink, joined, link, queueLink, userLink } from "../parts/links.js";
import { gauge, meter } from "../parts/meters.js";

const MOST_RELATED = 8;
const UNFOLDED = 3;

export const users = members("user", "Users", groupLink);
export const groups = members("group", "Groups", userLink);

function members(kind, title, relatedLink) {
  const who = ({ name, related }) => {
    if (name === "*") return twoLines(h("span.name", `Any other ${kind}`), "the wildcard *");
    const some = joined(related.slice(0, MOST_RELATED).map(relatedLink));
    return twoLines(h("span.name", name), [some, related.length > MOST_RELATED && " and others"]);
  };
  const applications = ({ name, applications: active }) =>
    kind === "user" && active
      ? link(number(active), ["applications"], { user: name })
      : number(active);
  const columns = (capacity) => [
    [title.slice(0, -1), who, "names"],
    ["Using", (member) => using(member, capacity), "bar"],
    ["In queues", byQueue, "text"],
    ["Limits", limits, "limits"],
    ["Applications", applications, "figure"],
  ];
  const tab = (path, text) => [href([path]), text, route.path[0] === path];
  const nothing = () =>
    route.query.search
      ? empty(`No ${kind} matches`)
      : empty(
          `No ${kind}s yet`,
          `A ${kind} appears with an application, or when a limit names it.`,
        );
  return {
    title: () => title,
    load: (get) => get(route.path, { ...passed("search", "cursor"), limit: 50 }),
    view: (page, { capacity }) => [
      heading("Users and groups", {
        below: "Those with an application, and those that a limit names.",
        controls: search(`Search ${kind}s`),
      }),
      h("div.controls", tabs("Kind", [tab("users", "Users"), tab("groups", "Groups")])),
      h(
        "section.card",
        page.total
          ? [table(columns(capacity), page.items, (each) => each.name), pager(page, kind)]
          : nothing(),
      ),
    ],
  };
}

/** The bar is its largest share of any of the cluster's resources. */
function using({ inUse: used, held }, capacity) {
  const setAside = held.pods > 0 && h("div.minor", `held: ${amounts(held)}`);
  const names = Object.keys(used).filter((name) => used[name] && capacity[name]);
  const [most] = names.sort((a, b) => used[b] / capacity[b] - used[a] / capacity[a]);
  if (!most) return setAside || "–";
  const title = `${percent(used[most], capacity[most])} of the cluster's ${resourceTitle(most)}`;
  return h(
    "div.gauge",
    { title },
    h("div", amounts(used)),
    meter(capacity[most], [["used", used[most]]]),
    setAside,
  );
}

function folded(id, rows) {
  const rest = rows.slice(UNFOLDED);
  return [rows.slice(0, UNFOLDED), rest.length > 0 && fold(id, `${rest.length} more`, rest)];
}

function byQueue({ name, queues }) {
  const rows = Object.entries(queues).sort(([, a], [, b]) => (b.cpu ?? 0) - (a.cpu ?? 0));
  const row = ([path, used]) =>
    h(
      "div",
      { key: path },
      queueLink(path),
      rows.length > 1 && used.pods > 0 && h("div.minor", amounts(used)),
    );
  return rows.length ? folded(`queues:${name}`, rows.map(row)) : "–";
}

function limits(member) {
  const whose = ({ kind, name }) => {
    if (name === "*") return kind === "user" ? ", for each user" : ", shared by all other groups";
    return kind === "group" && route.path[0] === "users" && [", for group ", groupLink(name)];
  };
  const limit = ({ queue, used, maximum, runningApplications, maxApplications, ...it }) =>
    h(
      "div.gauge",
      { key: `${it.kind} ${it.name} ${queue}` },
      h(
        "div.spread",
        h("span.minor", "In ", queueLink(queue), whose(it)),
        it.blockedPods > 0 && h("span.pill.warn", `Blocks ${count(it.blockedPods, "pod")}`),
      ),
      h(
        "div.gauges",
        resourcesOf(maximum).map((name) =>
          gauge(name, used[name] ?? 0, maximum[name], { limit: true }),
        ),
        maxApplications > 0 &&
          gauge("applications", runningApplications, maxApplications, {
            limit: true,
            title: "Running",
          }),
      ),
    );
  return member.limits.length
    ? h("div.stack", folded(`limits:${member.name}`, member.limits.map(limit)))
    : h("span.minor", "None");
}
