// Figures as people say them. The API gives cpu and devices in thousandths, and times in Unix seconds.

const BYTES = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const IN_BYTES = /^(memory|ephemeral-storage|hugepages-.*)$/;
const SPANS = Object.entries({ d: 86400, h: 3600, m: 60, s: 1 });
const TITLES = new Map([
  ["cpu", "CPU"],
  ["memory", "Memory"],
  ["nvidia.com/gpu", "GPU"],
  ["amd.com/gpu", "AMD GPU"],
  ["ephemeral-storage", "Storage"],
  ["pods", "Pods"],
]);
const MODEL = "gpu.corral.io/";
const DEVICES = [
  ["deviceclass.resource.kubernetes.io/", "devices"],
  [MODEL, "GPUs"],
];
const digits = [0, 1, 2, 3].map((n) => new Intl.NumberFormat("en", { maximumFractionDigits: n }));
const clock = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const calendar = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "long" });

export const number = (value) => digits[0].format(value);
export const plural = (value, noun) => (value === 1 ? noun : `${noun}s`);
export const count = (value, noun) => `${number(value)} ${plural(value, noun)}`;
export const sum = (values) => values.reduce((total, each) => total + each, 0);
export const timeOfDay = (seconds) => clock.format(seconds * 1000);
export const dateAndTime = (seconds) => calendar.format(seconds * 1000);
/** The time of day, with the date unless it is today. */
export const moment = (seconds) =>
  new Date(seconds * 1000).toDateString() === new Date().toDateString()
    ? timeOfDay(seconds)
    : dateAndTime(seconds);
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const isDevice = (name) => DEVICES.some(([prefix]) => name.startsWith(prefix));
/** It counts again, by model, the GPUs that pods were given. No node lists it. */
export const isModel = (name) => name.startsWith(MODEL);

export function resourceTitle(name) {
  const [prefix, noun] = DEVICES.find(([each]) => name.startsWith(each)) ?? [];
  return prefix ? `${name.slice(prefix.length)} ${noun}` : (TITLES.get(name) ?? name);
}

export function sentence(text) {
  return text && capitalised(text) + (/[.?]$/.test(text) ? "" : ".");
}

/** Only nothing is 0%, and only the whole, or more, is 100%. */
export function percent(part, whole) {
  const share = whole ? (100 * part) / whole : 0;
  if (share > 0 && share < 1) return "<1%";
  return `${share < 100 ? Math.min(99, Math.round(share)) : 100}%`;
}

export function amount(resource, value) {
  if (resource === "cpu" || isDevice(resource))
    return digits[value < 10_000 ? 3 : value < 1e6 ? 1 : 0].format(value / 1000);
  if (!value || !IN_BYTES.test(resource)) return number(value);
  const power = Math.min(Math.floor(Math.log2(Math.abs(value)) / 10), BYTES.length - 1);
  const scaled = value / 1024 ** power;
  return `${digits[scaled < 10 ? 2 : scaled < 100 ? 1 : 0].format(scaled)}\u00a0${BYTES[power]}`;
}

/** An amount times seconds, as in "12.5 CPU-hours" or "3 GiB-minutes". */
export function resourceTime(resource, total, inHours) {
  const [size, unit] = IN_BYTES.test(resource)
    ? [2 ** 30, "GiB"]
    : [resource === "cpu" || isDevice(resource) ? 1000 : 1, TITLES.get(resource) ?? "device"];
  const value = total / size / (inHours ? 3600 : 60);
  const figure = digits[value < 1 ? 2 : value < 100 ? 1 : 0].format(value);
  return `${figure}\u00a0${unit === "Pods" ? "pod" : unit}-${inHours ? "hours" : "minutes"}`;
}

/** The API's "notReady" or "TimedOut", as words. */
export const words = (name) => name.replace(/\B[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);

export function outOf(resource, used, whole) {
  return `${amount(resource, used)} of ${amount(resource, whole)}`;
}

/**
 * What follows the percentage of a node or the cluster. Use exceeds the whole while room that pods
 * have yet to leave is promised to others, and "44 of 32" would look like a fault.
 */
export function occupancy(resource, used, whole) {
  return used > whole && whole > 0
    ? `+${amount(resource, used - whole)} promised`
    : outOf(resource, used, whole);
}

/** The names in some figures, with the familiar ones first. */
export function resourcesOf(...figures) {
  const order = [...TITLES.keys()];
  const rank = (name) => (TITLES.has(name) ? order.indexOf(name) : order.length - 1.5);
  const names = new Set(figures.flatMap(Object.keys));
  return [...names].sort((a, b) => rank(a) - rank(b) || a.localeCompare(b));
}

/** As in "4 CPU · 32 GiB · 1 GPU". Every pod asks for one of `pods`, so that goes unsaid. */
export function amounts(figures) {
  const names = resourcesOf(figures).filter((name) => name !== "pods" && figures[name]);
  const models = names.filter(isModel).map((name) => name.slice(MODEL.length));
  const parts = names
    .filter((name) => !isModel(name))
    .map((name) => {
      const text = amount(name, figures[name]);
      const title = resourceTitle(name);
      const noun = isDevice(name) && figures[name] <= 1000 ? title.slice(0, -1) : title;
      return name === "memory" ? text : `${text}${noun.length > 12 ? " " : "\u00a0"}${noun}`;
    });
  return (parts.join(" · ") || "–") + (models.length ? ` (${models.join(", ")})` : "");
}

/** The two largest units, as in "3m 20s". */
export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const first = SPANS.findIndex(([, size]) => whole >= size);
  if (first < 0) return "0s";
  const [[unit, size], next] = SPANS.slice(first);
  const rest = next ? Math.floor((whole % size) / next[1]) : 0;
  return `${Math.floor(whole / size)}${unit}${rest ? `\u00a0${rest}${next[0]}` : ""}`;
}

/** The API says what several nodes do, as in "have too little cpu". Say it of any number. */
export function nodesThat(total, predicate) {
  if (total !== 1) return `nodes ${predicate}`;
  const [verb, ...rest] = predicate.split(" ");
  const irregular = { have: "has", are: "is", were: "was", do: "does", would: verb, cannot: verb };
  return ["node", irregular[verb] ?? `${verb}s`, ...rest].join(" ");
}
