import { h } from "../core/dom.js";

const ring = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

// Strokes on a grid of 20 by 20.
const PATHS = {
  overview: "M3 3v14h14M6 13l3.5-4.5 3 2.5L17 5",
  queues: "M3 3h7v4H3zM6 7v8.5h4M6 10.5h4M10 9h7v3h-7zM10 14h7v3h-7z",
  applications: "M10 3l7.5 3.8L10 10.6 2.5 6.8zM2.5 10.2L10 14l7.5-3.8M2.5 13.5L10 17.3l7.5-3.8",
  pods: "M10 2.5l6.5 3.7v7.6L10 17.5l-6.5-3.7V6.2zM3.5 6.2L10 10l6.5-3.8M10 10v7.5",
  holds: `${ring(10, 10, 7.5)}M10 5.5V10l3 2`,
  nodes: "M3 3h5.5v5.5H3zM11.5 3H17v5.5h-5.5zM3 11.5h5.5V17H3zM11.5 11.5H17V17h-5.5z",
  topology: "M7.5 3h5v4h-5zM2.5 13h5v4h-5zM12.5 13h5v4h-5zM10 7v3M5 13v-3h10v3",
  users: `${ring(8, 6.5, 3)}M2.5 17a5.5 5 0 0 1 11 0M13.5 4a3 3 0 0 1 0 5.2M15.5 12.5a5 5 0 0 1 2 4.5`,
  usage: "M3 17h14M5.5 14V9M10 14V3.5M14.5 14V7",
  events: "M2 10h3.5L8 4l4 12 2.5-6H18",
  configuration: `M3 6h7M14 6h3M3 14h3M10 14h7${ring(12, 6, 2)}${ring(8, 14, 2)}`,
  shadow: "M3 3h10v10H3zM16 7h1v10H7v-1",
  search: `${ring(9, 9, 5.5)}M13 13l4 4`,
  theme: "M16.5 12A7 7 0 0 1 8 3.5a7 7 0 1 0 8.5 8.5z",
  keys: "M2 5h16v10H2zM5.5 8.5h.01M8.5 8.5h.01M11.5 8.5h.01M14.5 8.5h.01M6.5 12h7",
  leave: "M8 3H4v14h4M13 6l4 4-4 4M17 10H8",
  chevron: "M7.5 5l5 5-5 5",
  check: "M4 10.5l4 4 8-9",
  close: "M5.5 5.5l9 9M14.5 5.5l-9 9",
  warning: "M10 3l8 14H2zM10 8.5v3.5M10 14.5h.01",
  empty: "M2.5 11l2.5-7h10l2.5 7v5h-15zM2.5 11H7l1 2h4l1-2h4.5",
};

export function icon(name) {
  return h(
    "svg.icon",
    { viewBox: "0 0 20 20", "aria-hidden": true },
    h("path", { d: PATHS[name] }),
  );
}
