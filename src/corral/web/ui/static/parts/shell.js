// What surrounds every page: navigation, and signing in.

import { token } from "../core/api.js";
import { h, redraw } from "../core/dom.js";
import { feed, forget, refresh } from "../core/feed.js";
import { count, number, sentence } from "../core/format.js";
import { href, route } from "../core/route.js";
import { stored } from "../core/storage.js";
import { banners, liveButton } from "./banners.js";
import { icon } from "./icons.js";
import { empty, notice, pairs } from "./layout.js";
import { link } from "./links.js";

export const SECTIONS = [
  { title: "Overview", path: [], key: "o" },
  { title: "Queues", path: ["queues"], key: "q", badge: starvedBadge },
  { title: "Applications", path: ["applications"], key: "a" },
  { title: "Pods", path: ["pods"], key: "p", badge: waitingBadge },
  { title: "Holds", path: ["holds"], key: "h" },
  { title: "Nodes", path: ["nodes"], key: "n", badge: downBadge },
  { title: "Topology", path: ["topology"], key: "t" },
  { title: "Users and groups", path: ["users"], key: "u", also: "groups" },
  { title: "Usage", path: ["usage"], key: "r" },
  { title: "Events", path: ["events"], key: "e" },
  { title: "Configuration", path: ["configuration"], key: "c", badge: troubleBadge },
  { title: "Shadow", path: ["shadow"], key: "s", onlyWith: "shadow" },
];

const offered = (cluster) =>
  SECTIONS.filter(
    ({ onlyWith }) => !onlyWith || cluster?.notices.some(({ kind }) => kind === onlyWith),
  );

export const notFound = {
  title: () => "No such page",
  load: async () => ({}),
  view: () => empty("There is no such page", h("a", { href: href([]) }, "Go to the overview")),
};

const theme = stored("localStorage", "corral.theme");

export function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (theme.get() ?? system) === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = next;
  if (next === system) delete document.documentElement.dataset.theme;
  theme.set(next === system ? null : next);
}

export function showKeys() {
  document.querySelector("dialog")?.showModal();
}

export function shell(page, place) {
  if (feed.error?.needsSignIn) return signIn(feed.error);
  const { data, cluster, error } = feed;
  const skip = () => document.querySelector("main").focus();
  return h(
    "div.shell",
    h("button.skip", { onclick: skip }, "Skip to the content"),
    sidebar(cluster),
    h(
      "main",
      { tabindex: -1, "aria-busy": !data && !error },
      h("div.banners", { role: "alert" }, banners()),
      h("div.page", { key: place }, data ? page.view(data, cluster) : absence(page, error)),
    ),
    keysDialog(),
  );
}

function sidebar(cluster) {
  const tool = (name, label, onclick) =>
    h("button.tool", { onclick, title: label, "aria-label": label }, icon(name));
  return h(
    "aside.sidebar",
    h(
      "a.brand",
      { href: href([]) },
      logo(),
      h("span", h("strong", "Corral"), h("small", cluster?.clusterId)),
    ),
    h(
      "nav",
      { "aria-label": "Sections" },
      offered(cluster).map((each) => sectionLink(each, cluster)),
    ),
    h(
      "div.tools",
      liveButton(),
      tool("theme", "Switch between light and dark", toggleTheme),
      tool("keys", "Keyboard shortcuts", showKeys),
      token.get() && tool("leave", "Sign out", signOut),
    ),
  );
}

const logo = () => h("img", { src: "ui/logo.svg", alt: "", width: 32, height: 32 });

function sectionLink({ title, path, also, badge }, cluster) {
  const current = route.path[0] === path[0] || (also && route.path[0] === also);
  return h(
    "a",
    { href: href(path), "aria-current": current ? "page" : null },
    icon(path[0] ?? "overview"),
    h("span", title),
    cluster && badge?.(cluster),
  );
}

function waitingBadge({ counts: { waitingPods } }) {
  const title = `${count(waitingPods, "pod")} waiting`;
  return waitingPods > 0 && h("span.badge.warn", { title }, number(waitingPods));
}

function starvedBadge({ counts: { starvedQueues } }) {
  const title = `${count(starvedQueues, "queue")} below the guarantee, with pods waiting`;
  return starvedQueues > 0 && h("span.badge.warn", { title }, number(starvedQueues));
}

function downBadge({ counts: { downNodes } }) {
  const title = `${count(downNodes, "node")} down`;
  return downNodes > 0 && h("span.badge.bad", { title }, number(downNodes));
}

function troubleBadge({ healthy, warnings, pendingChanges }) {
  if (healthy === false) return h("span.badge.bad", { title: "A health check fails" }, "!");
  const title = `${count(warnings, "warning")}, ${count(pendingChanges, "pending change")}`;
  const total = warnings || pendingChanges;
  return total > 0 && h("span.badge", { class: warnings ? "warn" : "info", title }, number(total));
}

function absence(page, error) {
  if (!error) return h("div.loading", { role: "status" }, "Loading…");
  if (error.isStarting) return empty("Starting", "This page appears once the cluster is read.");
  if (!error.isRefusal)
    return empty("Nothing to show yet", "It appears once the scheduler answers.");
  const section =
    offered(feed.cluster).find(({ path }) => path[0] === route.path[0]) ?? SECTIONS[0];
  return empty(
    error.status === 404 ? "Not found" : "This link does not work",
    sentence(error.message),
    successor(),
    h("a", { href: href(section.path) }, `Go to ${section.title}`),
  );
}

/** A link names one run or one pod, and never opens another unasked. Dynamic queues come and go. */
function successor() {
  const { path, query } = route;
  if (path[0] === "queues" && path[1]) {
    return link("Look for what ran there", ["applications"], { queue: path[1], state: "all" });
  }
  const isPinned = path.length === 3 && (query.run || query.key || query.uid);
  return isPinned && link("Open the latest of this name", path);
}

function keysDialog() {
  const rows = [
    ...offered(feed.cluster).map(({ title, key }) => [
      title,
      [h("kbd", "g"), " then ", h("kbd", key)],
    ]),
    ["Search", h("kbd", "/")],
    ["Clear the search", h("kbd", "Esc")],
    ["Pause or resume updates", h("kbd", "p")],
    ["Light or dark", h("kbd", "t")],
    ["Move within a chart or the heat map", [h("kbd", "←"), " ", h("kbd", "→")]],
    ["This list", h("kbd", "?")],
  ];
  const close = (event) => event.target.closest("dialog").close();
  return h(
    "dialog",
    { "aria-label": "Keyboard shortcuts" },
    h("header", h("h2", "Keyboard shortcuts"), h("button", { onclick: close }, "Close")),
    pairs(rows),
  );
}

function signOut() {
  token.set(null);
  forget();
  refresh();
  redraw();
}

function signIn(error) {
  const submit = (event) => {
    event.preventDefault();
    token.set(event.target.elements.token.value.trim().replace(/^Bearer\s+/i, ""));
    refresh();
  };
  const refusal = error.status === 403 ? "Access is not allowed." : "The token was not accepted.";
  const refused = error.status === 403 || token.get();
  return h(
    "main.gate",
    { tabindex: -1 },
    h(
      "form.card",
      { onsubmit: submit },
      logo(),
      h("h1", "Sign in to Corral"),
      h("p.muted", "This scheduler asks for a bearer token. It is kept until you close this tab."),
      h("div", { role: "alert" }, refused && notice("bad", refusal, error.message)),
      h("label", { for: "token" }, "Token"),
      h("input", {
        id: "token",
        type: "password",
        required: true,
        autofocus: true,
        autocomplete: "off",
        // A header can hold nothing else.
        pattern: "[\\x20-\\x7e]+",
        title: "A token has only ASCII letters, digits and punctuation.",
      }),
      h("button.primary", "Sign in"),
    ),
  );
}
