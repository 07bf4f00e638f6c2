// Select a range by dragging along a figure, with a mouse or a finger.
// plotly.js's own selection takes every touch, so the page could not be scrolled past the figure.

import { createElement } from "./dom.js";

const MIN_DRAG_WIDTH = 8; // pixels: any less is a click

/** Return the value at `fraction` of an axis's length. A date is an ISO string in UTC. */
function getAxisValue({ type, range }, fraction) {
  const [start, end] = type === "date" ? range.map(parseDate) : range;
  const value = start + fraction * (end - start);
  return type === "date" ? new Date(value).toISOString() : value;
}

/** plotly.js writes a date as 2027-01-05 or 2027-01-05 18:00. */
const parseDate = (date) => Date.parse(date.includes(" ") ? `${date.replace(" ", "T")}Z` : date);

/** Call `onRangeSelected` with the two bounds of each horizontal drag over `plot`. */
export function enableRangeSelection(plot, onRangeSelected) {
  const overlay = createElement("div.selection", [], { hidden: "" });
  plot.after(overlay);
  plot.classList.add("draggable");
  let drag; // the area within the axes, and where the pointer went down

  function getBounds(event) {
    const clamp = (x) => Math.min(Math.max(x, drag.area.left), drag.area.right);
    return [drag.start, event.clientX].map(clamp).sort((a, b) => a - b);
  }

  function endDrag() {
    drag = null;
    overlay.hidden = true;
  }

  plot.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    drag = { area: plot.querySelector(".nsewdrag").getBoundingClientRect(), start: event.clientX };
    plot.setPointerCapture(event.pointerId);
  });
  plot.addEventListener("pointermove", (event) => {
    if (!drag) return;
    const [left, right] = getBounds(event);
    overlay.hidden = false;
    overlay.style.left = `${left - plot.getBoundingClientRect().left}px`;
    overlay.style.width = `${right - left}px`;
  });
  plot.addEventListener("pointerup", (event) => {
    if (!drag) return;
    const { area } = drag;
    const [left, right] = getBounds(event);
    endDrag();
    if (right - left < MIN_DRAG_WIDTH) return;
    onRangeSelected([left, right].map((x) => getAxisValue(plot.layout.xaxis, (x - area.left) / area.width)));
  });
  plot.addEventListener("pointercancel", endDrag); // the finger moved vertically, and the page scrolls
}
