// What the user has opened or closed. The URL's `open` and `closed` list their IDs.

import { h } from "../core/dom.js";
import { amend, route } from "../core/route.js";

const listed = (name) => route.query[name]?.split(",") ?? [];
const escaped = (id) => encodeURIComponent(id.toWellFormed());

export function isOpen(id, otherwise = false) {
  return otherwise ? !listed("closed").includes(escaped(id)) : listed("open").includes(escaped(id));
}

/** Only a difference from `otherwise` is written down. */
export function setOpen(id, open, otherwise = false) {
  const list = (name, wanted) =>
    [...listed(name).filter((each) => each && each !== escaped(id)), wanted && escaped(id)]
      .filter(Boolean)
      .join(",");
  amend({ open: list("open", open && !otherwise), closed: list("closed", !open && otherwise) });
}

export function fold(id, summary, content) {
  const open = isOpen(id);
  const onclick = (event) => {
    event.preventDefault();
    setOpen(id, !open);
  };
  return h("details", { open }, h("summary.minor", { onclick }, summary), content);
}
