// What stands above every page: whether its figures can be trusted, and from when they are.

import { h } from "../core/dom.js";
import { feed, refresh, togglePause } from "../core/feed.js";
import { moment, sentence } from "../core/format.js";
import { href, route } from "../core/route.js";
import { bullets, notice } from "./layout.js";

const TONES = { error: "bad", warning: "warn", info: "info" };

export function liveButton() {
  const [tone, text] = [
    [feed.paused, "", "Paused"],
    [feed.error?.isStarting, "warn", "Starting"],
    [feed.error && !feed.error.isRefusal, "bad", "Offline"],
    [feed.cluster?.notices.some(({ kind }) => kind === "stale"), "bad", "Stale"],
    [!feed.cluster, "", "Loading"],
    [true, "good", "Live"],
  ]
    .find(([applies]) => applies)
    .slice(1);
  const title = feed.paused ? "Resume live updates" : "Pause live updates";
  return h("button.live", { class: tone, title, onclick: togglePause }, h("i"), text);
}

export function banners() {
  const { data, asOf, cluster, error, paused, fitsPlace } = feed;
  const mismatch = fitsPlace || !error ? "" : ", before this view was changed";
  const age = data && asOf && `These figures are from ${moment(asOf)}${mismatch}.`;
  const resume = h("button", { onclick: togglePause }, "Resume");
  return [
    error ? failure(error, age) : paused && notice("info", "Paused.", age, resume),
    cluster?.notices.map((each) => told(each, !error && !paused && age)),
  ];
}

function failure(error, age) {
  if (error.isRefusal) return age && notice("warn", "This is gone.", age);
  const text = [sentence(error.message), age].filter(Boolean).join(" ");
  if (error.isStarting) return notice("warn", "Starting.", text);
  return notice(
    "bad",
    error.status ? "The scheduler cannot answer." : "Cannot reach the scheduler.",
    feed.paused ? text : `${text} Trying again.`,
    h("button", { onclick: refresh }, "Retry now"),
  );
}

function told({ kind, severity, title, text, details }, age) {
  const pointsOn = kind === "refused" && route.path[0] !== "configuration";
  return notice(
    TONES[severity],
    kind === "stale" && age ? `${age} ${title}` : title,
    text,
    pointsOn && h("a.button", { href: href(["configuration"]) }, "Show"),
    details.length > 0 && (pointsOn || kind !== "refused") && bullets(details),
  );
}
