// The three drawings: a bar, a tank, and a level's history. Each has its figures in text beside it.

import { svg } from "./dom.js";

/** A fraction of the whole, and its class. @typedef {[number, string]} Part */

/**
 * Lays `parts` end to end along a hundred units.
 * @param {Part[]} parts
 * @param {(start: number, length: number) => Record<string, number>} place
 */
function stack(parts, place) {
  let end = 0;
  return parts.map(([fraction, name]) => {
    const length = Math.round(fraction * 1000) / 10;
    end += length;
    return svg("rect", { class: name, ...place(end - length, length) });
  });
}

/**
 * @param {string} name
 * @param {Element[]} shapes
 */
function drawing(name, shapes) {
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" };
  return svg("svg", { class: name, ...frame }, ...shapes);
}

/** @param {Part[]} parts */
export function bar(parts) {
  return drawing("bar", stack(parts, (x, width) => ({ x, width, height: 100 })));
}

/** @param {Part[]} parts From the bottom up. */
export function tank(parts) {
  const shapes = stack(parts, (start, height) => ({ y: 100 - start - height, height, width: 100 }));
  return drawing("tank", shapes);
}

/**
 * @param {number[]} levels Percentages, one a second, up to now.
 * @param {number} seconds What the whole width stands for.
 */
export function history(levels, seconds) {
  /** @param {number} index */
  const x = (index) => (100 - (100 * (levels.length - 1 - index)) / (seconds - 1)).toFixed(2);
  const line = levels.map((level, index) => `${x(index)},${100 - level}`).join(" ");
  return drawing("history", [
    svg("path", { class: "rule", d: "M0,50H100" }),
    svg("polygon", { points: `${x(0)},100 ${line} 100,100` }),
    svg("polyline", { points: line }),
  ]);
}
