// The open model: its view, kept up to date, the choice of fit, and its queries.

import { bindInput, setOptions, getOptions, buildUrl } from "./url-state.js";
import { createElement, getElement, renderNotice, renderText, updateChildren } from "./dom.js";
import { showKeys } from "./keys.js";
import { fetchJson, startPolling } from "./requests.js";
import { View } from "./view.js";

const NO_RANGE = { since: null, until: null };

const view = new View(getElement("view"), {
  above: getElement("queries"),
  below: getElement("keys"),
  getKeyUrl: (key) => buildUrl({ model: `${displayed.name}.${key}` }),
  getTableUrl: (sort) => buildUrl({ model: displayed.name, sort }),
  onRangeSelected: fitRange,
});

let displayed; // the server's last response
let missingName; // a name that it does not know

/** Whether the server knows no model of the selected name. */
export const isMissing = () => missingName !== undefined && missingName === getOptions().model;

/** Fit the range between `bounds`, which are ISO dates or fractional observation numbers. */
function fitRange(bounds) {
  const toBound = (value) => (typeof value === "string" ? value : Math.max(1, Math.round(value)));
  const [since, until] = bounds.map(toBound);
  setOptions({ since, until });
}

function showModel(model) {
  getElement("model").hidden = !model;
  missingName = undefined;
  updateChildren(getElement("load-error"), []);
  document.title = model ? `${model.name} · streamlr` : "streamlr";
  if (!model) return;
  const isSameModel = displayed?.name === model.name;
  const wasReset =
    isSameModel && (displayed.since !== model.since || displayed.observation_count > model.observation_count);
  if (wasReset) history.replaceState(null, ""); // drops the zooms
  if (wasReset || !isSameModel) view.clear();
  if (model.form && JSON.stringify(model.form) !== JSON.stringify(displayed?.form)) showForm(model.form);
  displayed = model;

  showHeading(model);
  getElement("queries").hidden = !model.form;
  showResult(getElement("prediction"), model.prediction);
  showResult(getElement("inverse"), model.inverse);
  showKeys(model.keys);
  if (model.view) view.show(model.view);
}

function showHeading({ name, parent, summary, notices, fit, has_forecast: hasForecast }) {
  const link = parent && createElement("a", parent, { href: buildUrl({ model: parent }) });
  updateChildren(getElement("name"), [link, name.slice(parent?.length ?? 0)]);
  updateChildren(getElement("summary"), summary);
  updateChildren(getElement("notices"), notices.map(renderNotice));
  getElement("fits").hidden = !fit;
  for (const button of getElement("fits").children) button.ariaPressed = button.value === fit;
  getElement("fits").firstElementChild.hidden = !hasForecast;
  getElement("fits").lastElementChild.hidden = fit !== "range";
}

function showForm({ x, y, title }) {
  const renderField = ([name, label, placeholder]) => {
    const input = createElement("input", [], {
      id: name,
      placeholder,
      autocomplete: "off",
      spellcheck: false,
    });
    return createElement("label", [createElement("span", `${label} =`), bindInput(input, name)]);
  };
  getElement("x-inputs").replaceChildren(...x.map(renderField));
  getElement("y-input").replaceChildren(renderField(y));
  updateChildren(getElement("inverse-title"), title);
}

function showResult(output, { value, caption } = {}) {
  updateChildren(output, [
    value && createElement("strong", renderText(value)),
    caption && createElement("span.muted", renderText(caption)),
  ]);
}

function showError(error) {
  if (![404, 422, 500].includes(error.status)) return; // an outage: the page's banner reports it
  getElement("model").hidden = true;
  missingName = error.status === 404 ? getOptions().model : undefined;
  displayed = null;
  updateChildren(
    getElement("load-error"),
    renderNotice({ severity: "warn", text: `Nothing to show: ${error.message}.` }),
  );
}

async function fetchModel() {
  return getOptions().model && fetchJson("model", { ...getOptions(), version: displayed?.version });
}

// A link to another model or key opens it at the top. Back and Forward keep their own positions.
addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey) return;
  if (link.matches(".show-all")) setTimeout(() => getElement("keys").scrollIntoView());
  else if (!link.closest("th, #key-pages")) setTimeout(() => scrollTo(0, 0));
});

startPolling(fetchModel, showModel, showError, 500);
for (const button of getElement("fits").children) {
  const fit = button.value === "range" ? {} : { fit: button.value };
  button.addEventListener("click", () => setOptions({ ...fit, ...NO_RANGE }));
}
