// Render the view that plotting/view.py builds for a fit, or dashboard/keys_page.py for a model with keys.

import {
  createElement,
  renderBadge,
  renderCard,
  renderNotice,
  renderTable,
  renderText,
  updateChildren,
} from "./dom.js";
import { Panel } from "./panel.js";

/** Render `equation` so that a line may break only between its terms. */
const renderEquation = (equation) =>
  equation
    .split(/ (?=[+−] )/)
    .flatMap((term, index) => [index > 0 && " ", createElement("span.nobreak", term)]);

export class View {
  #notices = createElement("div.stack");
  #cards = createElement("div.summary-cards");
  #terms = createElement("div.stack");
  #figures = createElement("div.figures");
  #details = createElement("div.details");
  #panels = new Map();
  #options;
  #view;

  /**
   * In `options`, `above` and `below` are elements to place around the figures, `getKeyUrl` returns
   * the URL of a key's page, `getTableUrl` that of the table of keys in some order, and
   * `onRangeSelected` receives the bounds of a range that the user drags.
   */
  constructor(root, options = {}) {
    this.#options = options;
    const { above = "", below = "" } = options;
    root.append(this.#notices, this.#cards, above, this.#terms, this.#figures, below, this.#details);
    const redraw = () => this.#view && this.show(this.#view);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
    addEventListener("popstate", redraw); // each history entry has its own zooms
  }

  show(view) {
    this.#view = view;
    const { notices, cards, terms, events, statistics, footnote, rejects, figures } = view;
    updateChildren(this.#notices, notices.map(renderNotice));
    updateChildren(
      this.#cards,
      cards.map((card) => this.#renderSummaryCard(card)),
    );
    updateChildren(
      this.#terms,
      terms && renderCard("statistics.terms", "Each feature's slope", renderTable(terms)),
    );
    updateChildren(this.#details, [
      this.#renderEvents(events),
      statistics &&
        renderCard("statistics", "Statistics", renderTable(statistics), createElement("p.muted", footnote)),
      rejects && renderCard("rejects", rejects.title, renderTable(rejects.rows)),
    ]);
    // Every panel is laid out before any is drawn, since each one's size depends on the others.
    const keys = figures.map((figure) => figure.key);
    for (const key of keys) if (!this.#panels.has(key)) this.#addPanel(key);
    for (const [key, panel] of this.#panels) panel.element.hidden = !keys.includes(key);
    for (const figure of figures) this.#panels.get(figure.key).show(figure);
  }

  /** Remove the figures and the scrolled lists, before other data is shown. */
  clear() {
    for (const plot of this.#figures.querySelectorAll(".plot")) globalThis.Plotly?.purge(plot);
    for (const panel of this.#panels.values()) panel.element.hidden = true;
    this.#panels.clear();
    this.#figures.replaceChildren();
    this.#details.replaceChildren();
    this.#view = null;
  }

  #addPanel(key) {
    const panel = new Panel(key, this.#options.onRangeSelected);
    this.#panels.set(key, panel);
    this.#figures.append(panel.element);
  }

  #renderSummaryCard({ title, value, caption, severity, fraction, keys, sort }) {
    const renderKey = ([key, suffix]) => createElement("li", [this.#renderKeyLink(key), suffix]);
    const meterBar = createElement("div", [], { style: `width: ${100 * fraction}%` });
    return renderCard(
      `summary-card.${severity || "plain"}`,
      title,
      createElement("p.value", createElement("span", renderEquation(value)), {
        style: `--length: ${value.length}`,
      }),
      fraction !== undefined && createElement("div.meter", meterBar),
      createElement("p.muted", renderText(caption)),
      keys && createElement("ul.key-links", keys.map(renderKey)),
      sort && createElement("a.show-all", "Show all", { href: this.#options.getTableUrl(sort) }),
    );
  }

  #renderEvents({ items, placeholder }) {
    const renderEvent = (event) => {
      const prefix = event.key ? [this.#renderKeyLink(event.key), ": "] : [];
      const body = createElement("div", [
        ...prefix,
        ...renderText(event.text),
        createElement("small", event.time),
      ]);
      return createElement("li", [renderBadge(event), body]);
    };
    const list = createElement("ul.scroll", items.map(renderEvent));
    return renderCard("events", "Events", items.length ? list : createElement("p.muted", placeholder));
  }

  #renderKeyLink(key) {
    return createElement("a", createElement("bdi", key), { href: this.#options.getKeyUrl(key) });
  }
}
