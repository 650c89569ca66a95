// A node's devices with their users, and how much GPU is free but of no use.

import { h } from "../core/dom.js";
import { amount, count } from "../core/format.js";
import { fold } from "./folds.js";
import { card, notice, pill, table, tags, twoLines } from "./layout.js";
import { joined, link } from "./links.js";
import { meter } from "./meters.js";

/** Stands for GPUs of every kind. Like any device, they come in thousandths. */
export const ALL_GPUS = "gpu.corral.io/All";
export const STRANDED =
  "Stranded GPU is free, but recent requests do not fit in it or on its node.";

const WHOLE = 1000;
const MOST_DEVICES = 256;

const tenths = (thousandths) => `${thousandths / 10}%`;
export const gpuAmount = (thousandths) => amount(ALL_GPUS, Math.round(thousandths / 10) * 10);

export const gpuSummary = ({ capacity, free, stranded }) =>
  h(
    "span",
    { title: STRANDED },
    `${gpuAmount(free)} of ${gpuAmount(capacity)} GPUs free, `,
    `${gpuAmount(stranded)} of them stranded`,
  );

export function devicesCard({ devices, deviceProblems }) {
  if (!devices.length && !deviceProblems.length) return null;
  const columns = [
    ["Device", name, "names"],
    ["In use", usage, "bar"],
    ["Users", ({ users }) => (users.length ? users.map(user) : "–"), "prose"],
    ["Attributes", attributes, "text"],
  ];
  const shown = devices.slice(0, MOST_DEVICES);
  const part = shown.length < devices.length ? `The first ${MOST_DEVICES} of ` : "";
  return card(
    "Devices",
    part + count(devices.length, "device"),
    h(
      "div.stack",
      deviceProblems.map((text) => notice("warn", "Not usable:", `${text}.`)),
      shown.length > 0 && table(columns, shown, (each) => each.id),
    ),
  );
}

function name(device) {
  const remarks = [device.isShareable && "shareable", device.isNetworked && "over the network"];
  return [
    twoLines(h("span.name", { title: device.id }, device.name), remarks.filter(Boolean).join(", ")),
    device.taints.length > 0 && tags(device.taints),
  ];
}

function usage({ used, users }) {
  const held = users.reduce((total, each) => total + (each.isHeld ? each.share : 0), 0);
  return h("div.gauge", tenths(used), meter(WHOLE, Object.entries({ used, held })));
}

function user({ claim, pods, uids, share, isHeld }) {
  const pod = (each, index) => link(each, ["pods", ...each.split("/")], { uid: uids[index] });
  return h(
    "div",
    pods.length ? joined(pods.map(pod)) : !isHeld && "No pod",
    ` ${tenths(share)} `,
    isHeld && pill("Held"),
    claim && h("div.minor", `claim ${claim}`),
  );
}

function attributes({ id, attributes: all }) {
  const texts = Object.entries(all).map((pair) => pair.join("="));
  return texts.length ? fold(id, count(texts.length, "attribute"), tags(texts)) : "–";
}
