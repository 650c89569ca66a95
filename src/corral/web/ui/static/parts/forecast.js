// When waiting work should start, and how sure that is.

import { h } from "../core/dom.js";
import { dateAndTime, duration, sentence } from "../core/format.js";
import { bullets, pill } from "./layout.js";

const BASES = {
  promised: "Everything in its way has a time limit, so only work that outranks it can delay it.",
  estimated:
    "It moves if running pods end sooner or later than expected, or other work goes first.",
};

/** As in "within 20m" or "in about 20m". */
export function expectedStart({ start, certainty }, now) {
  if (start === null) return "at an unknown time";
  const wait = duration(start - now);
  const text = certainty === "promised" ? `within ${wait}` : `in about ${wait}`;
  return h("time", { title: dateAndTime(start) }, start - now < 1 ? "any moment now" : text);
}

export function forecastDetail(forecast, now) {
  const { start, certainty, waitsFor, unknownBecause, limitToStartNow } = forecast;
  return h(
    "div.stack",
    h(
      "div",
      h("div.spread", h("strong", "Starts ", expectedStart(forecast, now)), pill(certainty)),
      h("p.muted", start === null ? sentence(unknownBecause) : BASES[certainty]),
    ),
    waitsFor.length > 0 && h("div", h("p", "It waits for:"), bullets(waitsFor)),
    limitToStartNow !== null &&
      h(
        "p",
        "With ",
        h("code", `activeDeadlineSeconds: ${limitToStartNow}`),
        ` (${duration(limitToStartNow)}) or less, it could start now.`,
      ),
  );
}
