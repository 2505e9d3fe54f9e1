// The alerts that fire, and the recent throttles with their advice.

/** @import { Alert, Status, Throttle } from "./types.js" */

import { byId, html, pagedList } from "./dom.js";
import * as format from "./format.js";

/** @type {Record<string, string | undefined>} */
const EFFECTS = { would_refuse: "would be refused" };

const alerts = pagedList("alerts", 4);
const throttles = pagedList("throttles", 8);

/** @param {Status} status */
export function drawEvents(status) {
  byId("alerts-section").hidden = status.alerts.length === 0;
  alerts(status.alerts, (alert) => alertItem(alert, status));
  byId("throttles-section").hidden = status.throttles.length === 0;
  throttles(status.throttles, (throttle) => throttleItem(throttle, status));
  document.title = status.alerts.length > 0 ? `(${status.alerts.length}) dripgate` : "dripgate";
}

/**
 * @param {Alert} alert
 * @param {Status} status
 */
function alertItem({ name, org, workspace, pool, since, message }, status) {
  return html(
    "li.card.shortage",
    html(
      "header",
      html("span.chip", name.replaceAll("_", " ")),
      html("strong", [org, workspace, pool].filter(Boolean).join("/")),
      html("small", `began ${format.ago(since, status)}`),
    ),
    html("p", message),
  );
}

/**
 * Advice names commands and settings between backticks.
 * @param {string} text
 */
const withCode = (text) => text.split("`").map((part, i) => (i % 2 ? html("code", part) : part));

/**
 * @param {Throttle} throttle
 * @param {Status} status
 */
function throttleItem(throttle, status) {
  const { cause, limit, effect, origin } = throttle;
  const name = format.qualified(throttle.org, throttle.workspace, status);
  const what = `${format.count(throttle.count)} ${EFFECTS[effect] ?? effect} by the ${origin}`;
  return html(
    effect === "refused" ? "li.shortage" : "li.batch",
    html(
      "header",
      html("span.chip", limit === null ? cause : `${cause}: ${limit}`),
      html("strong", `${name}: ${what}`),
      html("span.muted.model", throttle.model),
      html("small", format.ago(throttle.last, status)),
    ),
    html("p.muted", ...withCode(throttle.advice)),
  );
}
