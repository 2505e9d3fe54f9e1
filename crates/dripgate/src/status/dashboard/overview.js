// The answer in one sentence: which limit binds, who uses it, and whether that will last.

/** @import { Extras, Pool, Status, Use } from "./types.js" */

import { byId, having, html, update } from "./dom.js";
import * as format from "./format.js";
import { byUrgency, usersOf } from "./pools.js";

const RECENT_MS = 15_000;
const SEE_THROTTLES = "The recent throttles say what to do about it.";

/** @type {Record<string, string | undefined>} */
const MEANINGS = {
  batch: "Low-priority work is filling the quota, as it is meant to. Other traffic goes first.",
  burst: "So far this is a burst. It counts as a shortage once it has lasted two minutes.",
  shortage: "This is a shortage: demand has stayed above the limit.",
};

/** @type {Record<string, string | undefined>} */
const HOLDERS = {
  acceleration: "The ramp",
  concurrency: "A cap on requests in flight",
  spend: "A spend cap",
  overloaded: "An overloaded upstream",
};

/**
 * @param {Status} status
 * @param {Extras} extras
 */
export function drawOverview(status, extras) {
  const [pool] = byUrgency(status);
  const parts = pool ? [...verdict(pool, status), totals(status)] : welcome(extras);
  update(byId("overview"), parts);
  byId("overview").className = `card ${pool?.state ?? "clear"}`;

  byId("demo").hidden = extras.comparison.length === 0;
  const rows = extras.comparison.map(({ label, direct, paced }) =>
    html("tr", having(html("th", label), { scope: "row" }), html("td", direct), html("td", paced)),
  );
  update(byId("comparison"), rows);
}

/**
 * @param {Pool} pool The most pressed one.
 * @param {Status} status
 */
function verdict(pool, status) {
  const name = format.qualified(pool.org, pool.pool, status);
  const bucket = pool.buckets.find((each) => each.binding);
  const meaning = MEANINGS[pool.state] ?? "";
  if (bucket) {
    const [user] = usersOf(pool, status).users;
    const whose = `The ${format.holder(bucket)} allows ${format.count(bucket.per_minute)} a minute`;
    const who = user ? `, and ${format.percent(user.share)} of the use is by ${user.name}` : "";
    const limit = html("em", format.limitName(bucket.limit).toLowerCase());
    return headline([`${name} is bound by `, limit], `${whose}${who}. ${meaning}`);
  }
  if (pool.held_by !== null) {
    const holder = html("em.burst", HOLDERS[pool.held_by] ?? "A limit");
    return headline([holder, ` holds back ${name}`], SEE_THROTTLES);
  }
  if (pool.state === "shortage") {
    return headline([html("em", "A shortage"), ` on ${name}`], meaning);
  }
  return (
    ownLimit(status) ??
    refusals(status) ??
    headline([html("em", "No limit"), " binds"], "Every pool has room.")
  );
}

/**
 * With room in every pool, a workspace may still be at a limit of its own.
 * @param {Status} status
 */
function ownLimit(status) {
  const bound = status.workspaces.filter(({ pools }) =>
    pools.some(({ buckets }) => buckets.some((bucket) => bucket.binding)),
  );
  const [first] = bound;
  if (!first) return null;
  const name = format.qualified(first.org, first.workspace, status);
  const others = bound.length > 1 ? ` and ${format.count(bound.length - 1)} more` : "";
  const limit = html("em.burst", "A workspace limit");
  return headline([limit, ` binds ${name}${others}`], "Every pool has room.");
}

/**
 * Where nothing may wait, a limit that is no bucket shows only in its refusals.
 * @param {Status} status
 */
function refusals(status) {
  const since = Date.parse(status.time) - RECENT_MS;
  const latest = status.throttles.find(
    ({ effect, last }) => effect === "refused" && Date.parse(last) > since,
  );
  if (!latest) return null;
  const holder = html("em.burst", HOLDERS[latest.cause] ?? "A limit");
  const name = format.qualified(latest.org, latest.workspace, status);
  return headline([holder, ` refuses requests of ${name}`], SEE_THROTTLES);
}

/**
 * @param {(Node | string)[]} title
 * @param {string} detail
 */
function headline(title, detail) {
  return [html("h2.headline", ...title), html("p.detail", detail)];
}

/** @param {Status} status */
function totals({ workspaces }) {
  /** @param {keyof Use} field */
  const recent = (field) => format.sum(workspaces, (each) => each.last_minute[field]);
  /** @type {[string, number][]} */
  const figures = [
    ["Served / min", recent("served")],
    ["Refused / min", recent("throttled")],
    ["Tokens in / min", recent("input_tokens")],
    ["Tokens out / min", recent("output_tokens")],
    ["In flight", format.sum(workspaces, (each) => each.in_flight)],
    ["Waiting", format.sum(workspaces, (each) => each.waiting)],
  ];
  if (recent("unmetered") > 0) figures.push(["Unmetered / min", recent("unmetered")]);
  const tiles = figures.map(([name, figure]) =>
    html("div", html("dt", name), html("dd", format.count(figure))),
  );
  return html("dl.totals", ...tiles);
}

/** @param {Extras} extras */
function welcome({ api_url }) {
  // An address that stands for every interface is none to call.
  const url = api_url.replace(/0\.0\.0\.0|\[::\]/, location.hostname);
  const messages = [{ role: "user", content: "Hi" }];
  const body = JSON.stringify({ model: "claude-sonnet-4-6", max_tokens: 64, messages });
  const headers = `-H "x-api-key: YOUR_KEY" -H "anthropic-version: 2023-06-01"`;
  return [
    ...headline([html("em", "No traffic"), " yet"], "A pool shows here after its first request."),
    html("p", "Point any Anthropic SDK at this server:"),
    html("pre", `export ANTHROPIC_BASE_URL=${url}`),
    html("p", "Or send one request:"),
    html("pre", `curl ${url}/v1/messages ${headers} \\\n  --json '${body}'`),
    html("p", "Or see this page under a made-up load:"),
    html("pre", "dripgate demo"),
  ];
}
