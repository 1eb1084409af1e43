// Downloads of the server's files, which the browser saves to disk as they arrive.

import { API_URL, buildPath, sendRequest, serverState } from "./api.js";
import { showDialog } from "./dialogs.js";
import { createElement, createIcon } from "./dom.js";
import { showToast } from "./notices.js";

export const describeRootOption = () => ["Start the server with ", createElement("code", {}, "facespan serve --root DIRECTORY"),
  ". Anyone with the token can then index, download and tag the photos below that directory, and download a backup."];

/** A link sends no token, so the POST sets a short-lived cookie for this URL. */
export async function saveFile(path) {
  await sendRequest("POST", path);
  createElement("a", { href: new URL(path, API_URL), download: "" }).click();
  showToast("The download has started.");
}

/** `query` has the parameters of a search, or is a function that returns them. */
export function createOriginalsButton(query) {
  const onclick = () => (serverState.limits.has_roots
    ? saveFile(buildPath("originals", typeof query === "function" ? query() : query))
    : showDialog("Downloading photos is switched off", createElement("p.muted", {}, describeRootOption()), createElement("button.primary", { type: "submit" }, "OK"), () => {}));
  return createElement("button", { onclick }, createIcon("download"), "Download photos");
}
