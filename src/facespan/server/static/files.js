// File input from the file picker, drag and drop, and the clipboard.

import { createElement, createIcon } from "./dom.js";

const MEDIA_EXTENSIONS = /\.(hei[cf]|avif|tiff?|p[bgp]m|mkv|avi|mov|m2?ts|wmv|flv)$/i;

export function createDropZone(title, hint, addFiles) {
  const input = createElement("input.visually-hidden", { type: "file", multiple: true, onchange });
  function onchange() {
    addFiles([...input.files]);
    input.value = "";
  }
  return createElement("label.drop", {}, input, createIcon("upload"), createElement("strong", {}, title), createElement("span.muted", {}, hint));
}

/** Accepts drops on the whole window, so that the browser never navigates to a dropped file. */
export function listenForFiles(addFiles) {
  const setDragging = (enabled) => document.body.classList.toggle("dragging", enabled);
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    setDragging(true);
  });
  addEventListener("dragleave", (event) => event.relatedTarget || setDragging(false));
  addEventListener("drop", async (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    setDragging(false);
    const pendingFiles = [...event.dataTransfer.items].map((item) => {
      const entry = item.webkitGetAsEntry();
      return entry?.isDirectory ? listMediaFiles(entry) : item.getAsFile();
    });
    addFiles((await Promise.all(pendingFiles)).flat().filter(Boolean));
  });
  addEventListener("paste", ({ clipboardData }) => clipboardData.files.length && addFiles([...clipboardData.files]));
}

async function listMediaFiles(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) {
    const file = await new Promise((...callbacks) => entry.file(...callbacks));
    return /^(image|video)\//.test(file.type) || MEDIA_EXTENSIONS.test(file.name) ? [file] : [];
  }
  const [reader, files] = [entry.createReader(), []];
  for (let entries; (entries = await new Promise((...callbacks) => reader.readEntries(...callbacks))).length;) {
    for (const child of entries) files.push(...await listMediaFiles(child));
  }
  return files;
}
