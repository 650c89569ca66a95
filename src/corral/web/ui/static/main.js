// Chooses the page for the URL, and draws it whenever something changes.
//
// A page has `title()`, `load(get, previous)`, which returns its data, and `view(data, cluster)`.
// `local` lists the parameters that only its view reads.

import { patch } from "./core/dom.js";
import { feed, follow, togglePause } from "./core/feed.js";
import { href, readRoute, route } from "./core/route.js";
import { listenForKeys } from "./core/shortcuts.js";
import { application } from "./pages/application.js";
import { applications } from "./pages/applications.js";
import { configuration } from "./pages/configuration.js";
import { events } from "./pages/events.js";
import { explanation } from "./pages/explanation.js";
import { holds } from "./pages/holds.js";
import { groups, users } from "./pages/members.js";
import { node } from "./pages/node.js";
import { nodes } from "./pages/nodes.js";
import { overview } from "./pages/overview.js";
import { pods } from "./pages/pods.js";
import { queue, queues } from "./pages/queues.js";
import { shadow } from "./pages/shadow.js";
import { topology } from "./pages/topology.js";
import { usage } from "./pages/usage.js";
import { SECTIONS, notFound, shell, showKeys, toggleTheme } from "./parts/shell.js";

// By the path's first segment, with a * for each name after it.
const PAGES = new Map([
  ["", overview],
  ["queues", queues],
  ["queues/*", queue],
  ["applications", applications],
  ["applications/*/*", application],
  ["pods", pods],
  ["pods/*/*", explanation],
  ["holds", holds],
  ["nodes", nodes],
  ["nodes/*", node],
  ["topology", topology],
  ["users", users],
  ["groups", groups],
  ["usage", usage],
  ["events", events],
  ["configuration", configuration],
  ["shadow", shadow],
]);

const root = document.getElementById("app");
const scrolls = new Map();
let page, place, visit, request;
let owedScroll = null;

function draw() {
  document.title = [page.title(), feed.cluster?.clusterId, "Corral"].filter(Boolean).join(" · ");
  patch(root, shell(page, place));
  if (document.activeElement === document.body) document.querySelector("[autofocus]")?.focus();
  if (owedScroll !== null && feed.data) {
    scrollTo(0, owedScroll);
    owedScroll = null;
  }
}

/** A change that needs no new data asks for none, so that a paused page can be searched. */
function load({ keep }) {
  const local = ["open", "closed", ...(page.local ?? [])];
  const sent = Object.entries(route.query).filter(([name]) => !local.includes(name));
  const before = request;
  request = href(route.path, Object.fromEntries(sent));
  if (request !== before) follow(page, { keep });
}

function navigate() {
  const [before, cursor] = [place, route.query.cursor];
  readRoute();
  place = href(route.path);
  page = PAGES.get(route.path.map((each, index) => (index ? "*" : each)).join("/")) ?? notFound;
  // The browser would scroll back before the data is here, so each visit keeps its own position.
  scrolls.set(visit, scrollY);
  visit = history.state ?? Math.random();
  history.replaceState(visit, "");
  owedScroll =
    scrolls.get(visit) ??
    (place !== before || route.query.cursor !== (cursor || undefined) ? 0 : null);
  load({ keep: place === before });
  draw();
  if (before && place !== before) document.querySelector("main").focus({ preventScroll: true });
}

history.scrollRestoration = "manual";
addEventListener("hashchange", navigate);
addEventListener("retyped", () => load({ keep: true }));
addEventListener("redraw", draw);
addEventListener("resize", draw);
listenForKeys(
  new Map([
    ...SECTIONS.map(({ key, path }) => [`g ${key}`, () => location.assign(href(path))]),
    ["/", () => document.querySelector("input[type=search]")?.select()],
    ["p", togglePause],
    ["t", toggleTheme],
    ["?", showKeys],
  ]),
);
navigate();
