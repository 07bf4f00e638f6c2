// Create and update elements. A report inlines this module and the others that view.js imports.

/** Create an element. Strings become text nodes, so that no user's text is ever parsed as HTML. */
export function createElement(tagAndClasses, children = [], attributes = {}) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...[children].flat().filter(Boolean));
  return node;
}

/** Set the `children` of `parent`, changing only what differs, so that clicks and selections survive. */
export function updateChildren(parent, children) {
  const items = [children].flat().filter(Boolean);
  items.forEach((item, index) => {
    const child = typeof item === "string" ? new Text(item) : item;
    const existing = parent.childNodes[index];
    if (!existing) parent.append(child);
    else if (existing.cloneNode().isEqualNode(child.cloneNode()))
      updateChildren(existing, [...child.childNodes]);
    else existing.replaceWith(child);
  });
  while (parent.childNodes.length > items.length) parent.lastChild.remove();
}

export const getElement = (id) => document.getElementById(id);
export const renderNotice = ({ severity, text }) => createElement(`p.notice.${severity}`, text);
export const renderBadge = ({ severity, label }) => createElement(`span.badge.${severity}`, label);
export const renderCard = (classes, title, ...body) =>
  createElement(`section.card.${classes}`, [createElement("h2", title), ...body]);

const UNBREAKABLE = /(\S+ [±=] \S+|\S*\d{4}-\d\d-\d\d\S*|\S*\de-\d\S*)/;

/** Render `text` with no line break inside the likes of 2 ± 0.1, x = 5, 2027-01-05 or 1e-9. */
export const renderText = (text) =>
  text.split(UNBREAKABLE).map((part, index) => (index % 2 ? createElement("span.nobreak", part) : part));

export function renderTable([header, ...rows]) {
  const renderRow = (tag, cells) =>
    createElement(
      "tr",
      cells.map((cell) => createElement(tag, renderText(cell))),
    );
  const table = createElement("table", [renderRow("th", header), ...rows.map((row) => renderRow("td", row))]);
  return createElement("div.scroll", table);
}
