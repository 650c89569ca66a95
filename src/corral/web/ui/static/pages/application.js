import { h } from "../core/dom.js";
import { amounts, count, duration, number, sentence } from "../core/format.js";
import { route } from "../core/route.js";
import { spanText } from "../parts/domain-tree.js";
import { forecastDetail } from "../parts/forecast.js";
import { card, empty, facts, heading, notice, pill, since, story } from "../parts/layout.js";
import { groupLink, joined, link, queueLink, userLink } from "../parts/links.js";
import { gangProgress, legend } from "../parts/meters.js";
import { LIFELINE_LEGEND, podTable, podTimeline } from "../parts/pod-lists.js";

export const application = {
  title: () => route.path[2],
  async load(get) {
    try {
      return await get(route.path, { key: route.query.key });
    } catch (error) {
      // A key lasts until the scheduler restarts, and a link should last longer.
      if (error.status === 404 && route.query.key) return get(route.path);
      throw error;
    }
  },
  view({ application: app, time, groups, placedBy, peak, span, timeline, pods }) {
    const spread = spanText(span) || (app.gang && app.waitingPods > 0 && "None yet");
    const onTree = { namespace: app.namespace, application: app.id, key: app.key };
    const everyPod = { namespace: app.namespace, application: app.id, state: "all" };
    const noPods = empty("No pods", "The scheduler remembers only the pods that ended last.");
    return [
      heading(app.id, {
        above: [
          link("Applications", ["applications"]),
          " / ",
          link(app.namespace, ["applications"], { namespace: app.namespace }),
        ],
        beside: pill(app.state),
      }),
      ["Failing", "Failed", "Rejected"].includes(app.state) &&
        notice("bad", `${app.state}.`, sentence(app.message)),
      facts([
        ["Queue", app.queue && [queueLink(app.queue), h("div.minor", `by ${placedBy}`)]],
        ["User", [userLink(app.user), h("div.minor", joined(groups.map(groupLink)))]],
        [
          "Submitted",
          [
            since(app.submitted, time),
            app.started !== null &&
              h("div.minor", `started after ${duration(app.started - app.submitted)}`),
          ],
        ],
        [
          "Pods",
          [
            `${number(app.placedPods)} placed`,
            app.waitingPods > 0 &&
              h(
                "div.minor",
                link(`${number(app.waitingPods)} waiting`, ["pods"], { ...everyPod, state: "" }),
              ),
          ],
        ],
        ["Using", [amounts(app.used), h("div.minor", `peak ${amounts(peak)}`)]],
        ["Pending", amounts(app.pending)],
        ["Span", link(spread, ["topology"], onTree)],
      ]),
      h(
        "div.columns.level",
        card(
          "Timeline",
          legend(LIFELINE_LEGEND),
          pods.total ? podTimeline(pods, app.ended ?? time) : noPods,
        ),
        h(
          "div.stack",
          app.forecast && card("Forecast", null, forecastDetail(app.forecast, time)),
          app.gang && card("Gang", null, gangProgress(app.gang)),
          card("History", null, story(timeline, time)),
        ),
      ),
      pods.total > 0 &&
        card(
          "Pods",
          pods.next && link(`All ${count(pods.total, "pod")}`, ["pods"], everyPod),
          podTable(pods),
        ),
    ];
  },
};
