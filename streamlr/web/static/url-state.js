// The page's options are kept in the fragment of its URL, so that a reload or a link restores it.

/**
 * Return the options: `model`; `fit`, or `since` and `until` for a range; `x` or `x.FEATURE`, and `y`
 * for the queries; and `find`, `sort` and `offset` for the table of keys.
 */
export const getOptions = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const buildUrl = (options) =>
  `#${new URLSearchParams(Object.entries(options).filter(([, value]) => value))}`;

/** Apply `changes` to the options. That adds a history entry unless `replace` is set, as for typing. */
export function setOptions(changes, replace = false) {
  const url = buildUrl({ ...getOptions(), ...changes });
  history[replace ? "replaceState" : "pushState"](history.state, "", url);
  dispatchEvent(new Event("hashchange"));
}

/** Bind the text box `input` to the option `name`, in both directions. */
export function bindInput(input, name, otherChanges = {}) {
  input.value = getOptions()[name] ?? "";
  input.dataset.option = name;
  input.addEventListener("input", () => setOptions({ [name]: input.value, ...otherChanges }, true));
  return input;
}

addEventListener("hashchange", () => {
  for (const input of document.querySelectorAll("input[data-option]")) {
    const value = getOptions()[input.dataset.option] ?? "";
    if (input.value !== value) input.value = value;
  }
});
