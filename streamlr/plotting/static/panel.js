// One figure in its card, with its legend and its zoom.

import { createElement, renderCard, updateChildren } from "./dom.js";
import { enableRangeSelection } from "./range-selection.js";
import { offsetTicks } from "./ticks.js";

const AXIS_STYLE = {
  gridcolor: "--grid",
  zeroline: false,
  automargin: true,
  exponentformat: "e",
  minexponent: 6,
  separatethousands: true,
  ticklabelstandoff: 4,
  title: { standoff: 6, font: { size: 12 } },
};
const LAYOUT = {
  paper_bgcolor: "--card",
  plot_bgcolor: "--card",
  font: { color: "--muted", family: "system-ui, sans-serif", size: 12 },
  hoverlabel: { bgcolor: "--card", bordercolor: "--border", font: { color: "--text" } },
  margin: { l: 8, r: 8, t: 10, b: 8 },
  showlegend: false,
  xaxis: AXIS_STYLE,
  yaxis: AXIS_STYLE,
};
const CONFIG = { displayModeBar: false, showTips: false, doubleClick: false };
const IS_TOUCH_SCREEN = matchMedia("(pointer: coarse)").matches; // there, a drag must scroll the page

/** Serialize `figure` with each colour such as --line resolved, since plotly.js cannot read CSS variables. */
function serializeWithTheme(figure) {
  const style = getComputedStyle(document.documentElement);
  const resolveColor = (color) => (color.startsWith("--") ? style.getPropertyValue(color) : color);
  function replaceColors(key, value) {
    if (!key.endsWith("color")) return value;
    return Array.isArray(value) ? value.map(resolveColor) : resolveColor(value);
  }
  return JSON.stringify(figure, replaceColors);
}

/** Render the legend of `traces`. That of plotly.js would take half of a figure on a phone. */
function renderLegend(traces) {
  const tracesByName = new Map(traces.filter((t) => t.showlegend !== false).map((t) => [t.name, t]));
  return [...(tracesByName.size > 1 ? tracesByName.values() : [])].map(
    ({ name, fill: isFilled, line, marker }) => {
      const shape = isFilled ? "area" : line ? (line.dash ?? "solid") : (marker.symbol ?? "point");
      const style = `color: var(${(marker ?? line).color})`;
      return createElement("li", [createElement(`i.${shape}`, [], { style }), name]);
    },
  );
}

let plotlyLoading;

/** Load plotly.js, which is large, for the first figure. A report has it inline. */
function loadPlotly() {
  return (plotlyLoading ??= new Promise((resolve) => {
    const script = createElement("script", [], { src: "static/plotly.min.js" });
    script.addEventListener("load", resolve);
    script.addEventListener("error", () => (plotlyLoading = null)); // the next draw tries again
    document.head.append(script);
  }));
}

export class Panel {
  #caption = createElement("p.muted");
  #legend = createElement("ul.legend");
  #resetZoomButton = createElement("button", "Zoomed · show all");
  #fitRangeButton = createElement("button", "Fit this range");
  #zoomControls = createElement("div.zoom-controls", [this.#fitRangeButton, this.#resetZoomButton], {
    hidden: "",
  });
  #plot;
  #figure;
  #drawnJson; // what plotly.js was last given
  #isDragging = false;
  #onRangeSelected;

  /** If `onRangeSelected` is given, a drag along a timeline calls it with the two bounds. */
  constructor(key, onRangeSelected) {
    this.#onRangeSelected = onRangeSelected;
    this.#plot = createElement("div.plot", [], { id: `plot-${key}`, role: "img" });
    const frame = createElement("div.plot-frame", [this.#plot, this.#zoomControls]);
    this.element = renderCard(`figure.${key}`, "", this.#caption, this.#legend, frame);
    this.#resetZoomButton.addEventListener("click", () => (this.#zoom = null));
    this.#fitRangeButton.addEventListener("click", () => onRangeSelected(this.#zoom.xaxis));
    // Drawing would remove the zoom box, so new data waits for the drag's end.
    this.#plot.addEventListener("pointerdown", () => (this.#isDragging = true), true);
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => this.#endDrag());
  }

  show(figure) {
    this.#figure = figure;
    if (!this.#isDragging) this.#draw();
  }

  /** Both axes' ranges, if the user has zoomed. In the history entry, they survive reload and Back. */
  get #zoom() {
    return history.state?.[this.#plot.id];
  }

  set #zoom(ranges) {
    history.replaceState({ ...history.state, [this.#plot.id]: ranges }, "");
    this.#draw();
  }

  get #selectsRanges() {
    return this.#figure.is_timeline && this.#onRangeSelected;
  }

  #endDrag() {
    if (!this.#isDragging) return;
    this.#isDragging = false;
    setTimeout(() => this.#isDragging || this.#draw(), 400); // after plotly.js has seen the release
  }

  #draw() {
    if (this.element.hidden) return;
    if (!globalThis.Plotly) return loadPlotly().then(() => this.#draw());
    const { key, title, caption, data, layout: figureLayout } = this.#figure;
    updateChildren(this.element.firstChild, title);
    this.#plot.ariaLabel = title;
    updateChildren(
      this.#caption,
      this.#selectsRanges && key === "slope" ? `${caption}. Drag sideways to fit a range` : caption,
    );
    updateChildren(this.#legend, renderLegend(data));
    this.#zoomControls.hidden = !this.#zoom;
    this.#fitRangeButton.hidden = !(this.#onRangeSelected && figureLayout.xaxis.type === "date");

    const dragmode = IS_TOUCH_SCREEN || this.#selectsRanges ? false : "zoom";
    const layout = { ...figureLayout, dragmode, template: { layout: LAYOUT } };
    for (const [axis, range] of Object.entries(this.#zoom ?? {})) {
      layout[axis] = { ...layout[axis], range };
    }
    for (const name of ["x", "y"]) {
      const values = data.flatMap((trace) => (trace.yaxis ? [] : trace[name])).filter(Number.isFinite);
      layout[`${name}axis`] = offsetTicks(layout[`${name}axis`], values);
    }
    const json = serializeWithTheme({ data, layout });
    if (json === this.#drawnJson) return;
    const isNew = !this.#drawnJson;
    this.#drawnJson = json;
    Plotly.react(this.#plot, { ...JSON.parse(json), config: CONFIG });
    if (isNew) this.#addListeners();
  }

  #addListeners() {
    const plot = this.#plot;
    let size = [plot.offsetWidth, plot.offsetHeight].join();
    new ResizeObserver(() => {
      const newSize = [plot.offsetWidth, plot.offsetHeight].join();
      if (!plot.on || !plot.offsetWidth || newSize === size) return;
      size = newSize;
      Plotly.Plots.resize(plot);
    }).observe(plot);
    plot.on("plotly_doubleclick", () => (this.#zoom = null));
    if (this.#selectsRanges) enableRangeSelection(plot, this.#onRangeSelected);
    plot.on("plotly_relayout", (change) => {
      if (!Object.keys(change).some((name) => name.includes("axis.range"))) return;
      this.#zoom = { xaxis: [...plot.layout.xaxis.range], yaxis: [...plot.layout.yaxis.range] };
    });
  }
}
