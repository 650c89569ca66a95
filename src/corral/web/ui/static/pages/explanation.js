// Why a pod is where it is. The scheduler writes the sentences, and this page lays them out.

import { h } from "../core/dom.js";
import {
  amount,
  amounts,
  capitalised,
  count,
  duration,
  nodesThat,
  number,
  percent,
  resourceTitle,
} from "../core/format.js";
import { route } from "../core/route.js";
import { passed } from "../parts/controls.js";
import { forecastDetail } from "../parts/forecast.js";
import { bullets, card, facts, heading, since, story, twoLines } from "../parts/layout.js";
import { appLink, joined, link, nodeLink, queueLink, userLink } from "../parts/links.js";
import { gangProgress, gauge, meter } from "../parts/meters.js";
import { podState } from "../parts/pod-lists.js";

const HAS_BEEN_BOUND = ["Bound", "Gone"];
const TONES = {
  bound: "good",
  binding: "good",
  rejected: "bad",
  unsupported: "bad",
  gone: "",
  leaving: "",
  foreign: "",
};

export const explanation = {
  title: () => route.path[2],
  load: (get) => get([...route.path, "explanation"], passed("uid")),
  view: (pod) => [
    heading(pod.name, {
      above: [
        link("Pods", ["pods"]),
        " / ",
        link(pod.namespace, ["pods"], { namespace: pod.namespace, state: "all" }),
      ],
      beside: podState(pod),
    }),
    h(
      "section.card.verdict",
      { class: TONES[pod.cause] ?? "warn", "aria-label": "Verdict" },
      h("p.summary", pod.summary),
      pod.notes.map((note) => h("p.muted", note)),
      pod.remedies.length > 0 && [h("h2", "What would unblock it"), bullets(pod.remedies)],
    ),
    facts([
      ["Asks for", [amounts(pod.request), h("div.minor", `at priority ${number(pod.priority)}`)]],
      ["Queue", pod.queue && twoLines(queueLink(pod.queue), pod.placedBy && `by ${pod.placedBy}`)],
      ["Application", pod.run && appLink(pod.namespace, pod.application, pod.run)],
      ["User", userLink(pod.user)],
      [HAS_BEEN_BOUND.includes(pod.state) ? "Node" : "Room held on", nodeLink(pod.node)],
      ["Created", since(pod.created, pod.time)],
    ]),
    h(
      "div.columns",
      h(
        "div.stack",
        pod.limits.length > 0 && card("Limits", null, h("div.stack", pod.limits.map(limit))),
        pod.gang && card("Gang", capitalised(pod.gang.title), gangProgress(pod.gang)),
        pod.nodes &&
          card(
            "Nodes",
            `${number(pod.nodes.fitting)} of ${number(pod.nodes.total)} can take it`,
            survey(pod.nodes),
          ),
        pod.preemption && card("Preemption", null, preemption(pod.preemption)),
      ),
      h(
        "div.stack",
        pod.forecast && card("Forecast", null, forecastDetail(pod.forecast, pod.time)),
        pod.place && card("Place in line", null, place(pod.place)),
        card("Story", null, story(pod.story, pod.time)),
      ),
    ),
  ],
};

/** An ID can hold a slash, and a namespace cannot. */
function qualifiedAppLink(name) {
  const [namespace, ...id] = name.split("/");
  return link(name, ["applications", namespace, id.join("/")]);
}

function limit({ title, resource, maximum, used, wanted, holders }) {
  const holder = ({ kind, name, amount: held }) => [
    { queue: queueLink, user: userLink, application: qualifiedAppLink }[kind](name),
    resource !== "applications" && ` (${amount(resource, held)})`,
  ];
  const byKind = ([kind, some]) => h("div.minor", `By ${kind}: `, joined(some.map(holder)));
  return h(
    "div.gauge",
    h(
      "div.spread",
      h("strong", capitalised(title)),
      h("span.queued", `${amount(resource, wanted)} more wanted`),
    ),
    gauge(resource, used, maximum, { limit: true, title: capitalised(resourceTitle(resource)) }),
    [...Map.groupBy(holders, (each) => each.kind)].map(byKind),
  );
}

function survey({ total, refusals, nearest }) {
  const refusal = ({ count: refused, reason, lasting }) =>
    h(
      "div.gauge",
      h(
        "div.spread",
        h("span", h("strong", number(refused)), ` ${nodesThat(refused, reason)}`),
        lasting && h("span.minor", "waiting will not help"),
      ),
      meter(total, [[lasting ? "refused" : "pending", refused]]),
    );
  return h(
    "div.stack",
    !refusals.length && h("p.muted", total ? "No node refuses it." : "The cluster has no nodes."),
    refusals.map(refusal),
    nearest &&
      h(
        "div",
        h("p", "The nearest miss is ", nodeLink(nearest.node), ", which:"),
        bullets(nearest.reasons),
      ),
  );
}

function preemption({ verdict, details, victims }) {
  const victim = (name) => link(name, ["pods", ...name.split("/")]);
  return [
    h("p.name", verdict),
    details.length > 0 && bullets(details),
    victims.length > 0 && h("p", "Still to leave: ", joined(victims.map(victim))),
  ];
}

function place({ urgent, position, waiting, applicationsAhead, order, queuesAhead, pastUse }) {
  if (urgent)
    return h("p", "First, ahead of every queue, as room is already held for it or its gang.");
  return [
    h(
      "p",
      h("strong.large", number(position)),
      ` of ${count(waiting, "waiting pod")} in its queue`,
    ),
    h("p.muted", `${count(applicationsAhead, "application")} ahead, ${order}.`),
    queuesAhead.length > 0 &&
      h(
        "p.muted",
        "Offered room before its queue: ",
        joined(queuesAhead.map((path) => queueLink(path))),
      ),
    pastUse.length > 0 && [h("p.muted", "Past use:"), bullets(pastUse.map(pastShare))],
  ];
}

function pastShare({ queue, user, share, halflife, ahead }) {
  const who = user === null ? queueLink(queue) : userLink(user);
  const figure = `${percent(share, 1)}, with a half-life of ${duration(halflife)}`;
  return [who, `${ahead ? " (goes first)" : ""}: ${figure}`];
}
