// Links to the things that have a page. Each gives nothing for a name that is missing.

import { h } from "../core/dom.js";
import { href } from "../core/route.js";

export const link = (text, path, query) => text && h("a", { href: href(path, query) }, text);

// A narrow column breaks a path after a dot, and not within a name.
const breakable = (path) =>
  path.split(/(?<=\.)/).map((part, index) => [index > 0 && h("wbr"), part]);

export const queueLink = (path, text = path) => path && link(breakable(text), ["queues", path]);
export const nodeLink = (name) => link(name, ["nodes", name]);
export const userLink = (name) => link(name, ["users"], { search: name });
export const groupLink = (name) => link(name, ["groups"], { search: name });
export const podHref = (pod) => href(["pods", pod.namespace, pod.name], { uid: pod.uid });
export const podLink = (pod) => h("a.name", { href: podHref(pod), title: pod.name }, pod.name);
export const appLink = (namespace, id, run) => link(id, ["applications", namespace, id], { run });
export const joined = (links) => links.map((each, index) => [index > 0 && ", ", each]);
