import { h } from "../core/dom.js";
import { amounts, count, duration, number, sentence, words } from "../core/format.js";
import { route } from "../core/route.js";
import { endings, podsOf, waitingLink } from "../parts/application-table.js";
import { passed } from "../parts/controls.js";
import { spanText } from "../parts/domain-tree.js";
import { forecastDetail } from "../parts/forecast.js";
import { card, empty, facts, heading, notice, since, story, verdict } from "../parts/layout.js";
import { groupLink, joined, link, queueLink, userLink } from "../parts/links.js";
import { gangProgress, legend } from "../parts/meters.js";
import { LIFELINE_LEGEND, podTable, podTimeline } from "../parts/pod-lists.js";

export const application = {
  title: () => route.path[2],
  async load(get) {
    try {
      return await get(route.path, passed("run", "key"));
    } catch (error) {
      // Older links have a key, which lasts only until the scheduler restarts.
      if (error.status !== 404 || !route.query.key) throw error;
      return { ...(await get(route.path)), isGuess: true };
    }
  },
  view({ application: app, time, groups, placedBy, peak, span, timeline, pods, isGuess }) {
    const spread = spanText(span) || (app.gang && app.waitingPods > 0 && "None yet");
    const everyPod = { ...podsOf(app), state: "all" };
    const noPods = empty("No pods", "The scheduler remembers only the pods that ended last.");
    return [
      heading(app.id, {
        above: [
          link("Applications", ["applications"]),
          " / ",
          link(app.namespace, ["applications"], { namespace: app.namespace }),
        ],
        beside: verdict(app),
      }),
      isGuess && notice("warn", "This is the latest run.", "The link may have meant another."),
      app.controls.map(({ text }) => notice("warn", "An operator's order.", text)),
      app.message && notice("bad", `${words(app.outcome ?? app.state)}.`, sentence(app.message)),
      facts([
        [
          "Queue",
          app.queue && [queueLink(app.queue), placedBy && h("div.minor", `by ${placedBy}`)],
        ],
        ["User", [userLink(app.user), h("div.minor", joined(groups.map(groupLink)))]],
        ["Owner", app.owners.length > 0 && app.owners.map((each) => h("div", each))],
        [
          "Submitted",
          [
            since(app.submitted, time),
            app.started !== null &&
              h("div.minor", `started after ${duration(app.started - app.submitted)}`),
          ],
        ],
        [
          app.ranUntil ? "Ran" : "Running",
          app.started !== null && [
            duration((app.ranUntil ?? time) - app.started),
            app.ranUntil && h("div.minor", "until ", since(app.ranUntil, time)),
          ],
        ],
        [
          "Pods",
          [
            !app.outcome && h("div", `${number(app.placedPods)} placed`),
            h(
              "div.minor",
              waitingLink(app),
              app.heldPods > 0 && `, ${number(app.heldPods)} with room held`,
            ),
            h("div", { class: !app.outcome && "minor" }, endings(app)),
          ],
        ],
        ["Using", [amounts(app.used), peak.pods > 0 && h("div.minor", `peak ${amounts(peak)}`)]],
        ["Held", app.held.pods > 0 && amounts(app.held)],
        ["Pending", !app.outcome && amounts(app.pending)],
        ["Span", link(spread, ["topology"], podsOf(app))],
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
