// Elements are built from nodes and text, never from markup, which prevents HTML injection.

/** `createElement("button.primary", { onclick }, "Save")`. Keys such as "--x" set style variables. */
export function createElement(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  if (tag === "button") node.type = "button";
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else if (key.startsWith("--")) node.style.setProperty(key, value);
    else if (value !== false && value != null) node.setAttribute(key, value === true ? "" : value);
  }
  return setChildren(node, ...children);
}

export function setChildren(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return node;
}

/** Like `setChildren`, but never moves a node that stays, which would lose its focus. */
export function syncChildren(parent, nodes) {
  const expectedNodes = new Set(nodes);
  for (const child of [...parent.children]) if (!expectedNodes.has(child)) child.remove();
  let next = null;
  for (const node of nodes.toReversed()) {
    if (node.parentNode !== parent) parent.insertBefore(node, next);
    next = node;
  }
}

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
export const countGridColumns = (grid) => getComputedStyle(grid).gridTemplateColumns.split(" ").length;

export function createIcon(name) {
  const namespace = "http://www.w3.org/2000/svg";
  const [svg, use] = ["svg", "use"].map((tag) => document.createElementNS(namespace, tag));
  use.setAttribute("href", `#i-${name}`);
  svg.setAttribute("class", "icon");
  svg.setAttribute("aria-hidden", "true");
  svg.append(use);
  return svg;
}

export function createIconButton(iconName, label, onclick) {
  return createElement("button.plain", { "aria-label": label, title: label, onclick }, createIcon(iconName));
}

export const createAlert = (text) => createElement("p.error-text", { role: "alert" }, text);
export const createProgressBar = (value) => createElement("progress", { "aria-label": "Progress", value });

/** The bar is indeterminate until `fraction` is positive. */
export const setProgress = (bar, fraction) => (fraction ? bar.setAttribute("value", fraction) : bar.removeAttribute("value"));

/** Each of `tabs` is `[href, text, isCurrent]`. */
export const createTabs = (label, tabs) => createElement("nav.tabs", { "aria-label": label },
  tabs.map(([href, text, isCurrent]) => createElement("a", { href, "aria-current": isCurrent && "page" }, text)));

export function createHeading(title, subtitle, ...actions) {
  return createElement("div.heading", {},
    createElement("div", {}, createElement("h1", { tabindex: -1 }, title), subtitle && createElement("p.muted", {}, subtitle)),
    createElement("div.actions", {}, ...actions));
}

export function createEmptyState(iconName, title, text, action) {
  return createElement("div.empty", {}, createIcon(iconName), createElement("h2", {}, title), createElement("p.muted", {}, text), action);
}

/** Renders the first `pageSize` items into `list`, and returns the button that appends the next page. */
export function paginateList(list, items, pageSize, renderItem) {
  let renderedCount = 0;
  const moreButton = createElement("button.more", { onclick: appendPage });
  function appendPage() {
    list.append(...items.slice(renderedCount, (renderedCount += pageSize)).map(renderItem));
    moreButton.hidden = renderedCount >= items.length;
    moreButton.textContent = `Show more (${(items.length - renderedCount).toLocaleString()} left)`;
  }
  list.replaceChildren();
  appendPage();
  return moreButton;
}

// One observer reports its nodes in order, so images load from the top.
const callbacksByNode = new WeakMap();
const visibilityObserver = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    visibilityObserver.unobserve(target);
    callbacksByNode.get(target)?.();
    callbacksByNode.delete(target);
  }
}, { rootMargin: "400px" });

/** Calls `callback` once, when the node first approaches the viewport. */
export function runWhenVisible(node, callback) {
  callbacksByNode.set(node, callback);
  visibilityObserver.observe(node);
  return node;
}
