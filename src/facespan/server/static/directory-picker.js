// The dialog that chooses a directory below the server's roots.

import { getJson } from "./api.js";
import { showDialog } from "./dialogs.js";
import { createElement, createIcon, createIconButton, paginateList, setChildren } from "./dom.js";
import { formatSentence, getBaseName } from "./format.js";

/** Calls `onConfirm` with the path of the directory that is open. */
export async function showDirectoryPicker(roots, onConfirm) {
  const content = createElement("div.picker");
  const button = createElement("button.primary", { type: "submit" }, "Add this directory");
  const top = roots.length === 1 ? roots : [];
  let [trail, requestCount] = [top, 0]; // the directories from a root to the open one

  async function openDirectory(nextTrail) {
    const [path, requestId] = [nextTrail.at(-1), ++requestCount];
    let emptyText = "It has no subdirectories.";
    const children = path ? await getJson("directories/children", { path }).catch((error) => {
      emptyText = formatSentence(error.message);
      return [];
    }) : roots;
    if (requestId !== requestCount) return;
    trail = nextTrail;
    button.disabled = !path;
    const title = createElement("strong", { tabindex: -1 }, path ?? "Choose where to start");
    const list = createElement("ul");
    const moreButton = paginateList(list, children, 200, (child) => createElement("li", {},
      createElement("button.quiet", { onclick: () => openDirectory([...trail, child]) },
        createIcon("directory"), createElement("span.name", {}, path ? getBaseName(child) : child), createIcon("forward"))));
    setChildren(content,
      createElement("header", {}, trail.length > top.length && createIconButton("back", "Parent directory", () => openDirectory(trail.slice(0, -1))), title),
      createElement("div.entries", {}, list, moreButton, !children.length && createElement("p.muted", {}, emptyText)));
    title.focus();
  }

  await openDirectory(top);
  return showDialog("Add a directory", content, button, () => onConfirm(trail.at(-1)));
}
