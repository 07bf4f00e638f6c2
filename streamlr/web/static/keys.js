// The table of a model's keys. The server sorts, searches and pages it.

import { bindInput, getOptions, buildUrl } from "./url-state.js";
import { createElement, getElement, renderBadge, updateChildren } from "./dom.js";

const buildUrlWith = (changes) => buildUrl({ ...getOptions(), ...changes });

function renderHeading([label, sort], currentSort) {
  if (!sort) return createElement("th", label);
  const order = { [sort]: "ascending", [`-${sort}`]: "descending" }[currentSort];
  const href = buildUrlWith({ sort: order === "ascending" ? `-${sort}` : sort, offset: null });
  return createElement("th", createElement("a", label, { href }), { "aria-sort": order ?? "none" });
}

function renderRow({ name, key, status, cells }) {
  const link = createElement("a", createElement("bdi", key), { href: buildUrl({ model: name }) });
  return createElement("tr", [
    createElement("td", link),
    createElement("td", renderBadge(status)),
    ...cells.map((cell) => createElement("td", cell)),
  ]);
}

const renderPageLink = (label, offset) =>
  offset !== null && createElement("a", label, { href: buildUrlWith({ offset }) });

export function showKeys(keys) {
  getElement("keys").hidden = !keys;
  if (!keys) return;
  updateChildren(getElement("keys-title"), keys.title);
  const header = createElement(
    "tr",
    keys.columns.map((column) => renderHeading(column, keys.sort)),
  );
  updateChildren(getElement("key-rows"), [header, ...keys.rows.map(renderRow)]);
  updateChildren(getElement("key-pages"), [
    createElement("span.muted", keys.extent),
    renderPageLink("Previous", keys.previous),
    renderPageLink("Next", keys.next),
  ]);
}

bindInput(getElement("find"), "find", { offset: null });
