// The page: the list of models, which one is open, and the service's health.

import { getOptions, buildUrl } from "./url-state.js";
import { createElement, getElement, renderBadge, renderNotice, updateChildren } from "./dom.js";
import { isMissing } from "./model.js";
import { fetchJson, startPolling } from "./requests.js";
import { getToken, toggleLogin } from "./token.js";

let lastResponseTime;
let scrolledToModel; // the model that the list was last scrolled to
let previousNames; // the names in the last list, if that held every model

function renderRow({ name, status, lines }) {
  const heading = createElement("div", [renderBadge(status), createElement("bdi", name)]);
  const details = lines.map((line) => createElement("small", line));
  const link = { href: buildUrl({ model: name }), "aria-current": name === getOptions().model };
  return createElement("li", createElement("a", [heading, ...details], link));
}

function showList({ model_count, match_count, rows, redis, ...health }) {
  lastResponseTime = new Date();
  toggleLogin(false);
  const isSearching = getElement("search").value.trim() !== "";
  if (!isSearching)
    openDefaultModel(
      rows.map((model) => model.name),
      rows.length === model_count,
    );
  getElement("welcome").hidden = model_count > 0;
  getElement("models").hidden = getElement("load-error").hidden = model_count === 0;
  if (!model_count) showSnippets(redis);
  updateChildren(getElement("rows"), rows.map(renderRow));
  if (scrolledToModel !== getOptions().model) {
    scrolledToModel = getOptions().model;
    getElement("rows").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  }
  const more = rows.length < match_count ? `: search to see past ${rows.length}` : "";
  const noun = isSearching ? "found" : match_count === 1 ? "model" : "models";
  updateChildren(getElement("count"), `${match_count.toLocaleString("en")} ${noun}${more}`);
  document.body.classList.remove("offline");
  showHealth(health.status, health.notices);
}

/**
 * Open the first of `names` if no model is selected, or a newly created one if the selected one does
 * not exist. Unless the list `isComplete`, a name that appears in it need not be new.
 */
function openDefaultModel(names, isComplete) {
  const selected = getOptions().model;
  const newName = isComplete && previousNames && names.find((name) => !previousNames.has(name));
  const wasDeleted = previousNames?.has(selected) && !names.includes(selected);
  previousNames = isComplete ? new Set(names) : null;
  const model = selected ? (wasDeleted || isMissing()) && newName : names[0];
  if (model) location.replace(buildUrl({ model }));
}

function showSnippets(redis) {
  const curl = [
    `curl ${new URL("models/study/observations", location.href)}`,
    getToken() && `-H "Authorization: Bearer $STREAMLR_TOKEN"`,
    `-d '{"x": [1, 2, 3], "y": [12, 19, 31]}'`,
  ];
  updateChildren(getElement("curl"), curl.filter(Boolean).join(" \\\n  "));
  updateChildren(getElement("redis-option"), redis.option);
  updateChildren(getElement("redis-argument"), redis.argument);
}

function showOutage(error) {
  toggleLogin(error.status === 401);
  if (error.status === 401) return showHealth({ severity: "quiet", label: "Locked" }, []);
  document.body.classList.add("offline");
  const cause = error.status ? error.message : "the server cannot be reached";
  const age = lastResponseTime ? ` What you see is from ${lastResponseTime.toLocaleTimeString()}.` : "";
  const text = `Not live: ${cause}.${age}`;
  showHealth({ severity: "bad", label: "Reconnecting" }, [{ severity: "bad", text }]);
}

function showHealth(status, notices) {
  updateChildren(getElement("health"), renderBadge(status));
  updateChildren(getElement("alerts"), notices.map(renderNotice));
}

const refresh = startPolling(
  () => fetchJson("models", { search: getElement("search").value }),
  showList,
  showOutage,
  1000,
);
getElement("search").addEventListener("input", refresh);
