// Entry point: routing by URL fragment, and the event handlers of the whole page.

import { getJson, serverState } from "./api.js";
import { renderCamerasView } from "./cameras-view.js";
import { hasPendingChanges } from "./changes.js";
import { closeDialogs } from "./dialogs.js";
import { renderDirectoriesView } from "./directories.js";
import { createElement, createEmptyState, setChildren } from "./dom.js";
import { isEnrolling, renderEnrollView } from "./enroll.js";
import { listenForFiles } from "./files.js";
import { formatSentence } from "./format.js";
import { addFiles, hasUnsentFiles, renderIdentifyView, resumePolling } from "./identify.js";
import { showError } from "./notices.js";
import { loadPeople } from "./people-store.js";
import { renderPeopleView } from "./people.js";
import { renderRedactView } from "./redact.js";
import { renderReviewView } from "./review.js";
import { renderSearchView } from "./search.js";
import { INVALID_TOKEN_MESSAGE, renderSignInView, storeToken } from "./sign-in.js";

/** Each resolves to a view: `nodes`, and optionally `focus`, `refresh`, `close` and `addFiles`. */
const VIEWS = new Map(Object.entries({ identify: renderIdentifyView, review: renderReviewView, people: renderPeopleView, search: renderSearchView, directories: renderDirectoriesView, enroll: renderEnrollView, redact: renderRedactView, cameras: renderCamerasView }));
const [main, nav] = ["main", "nav"].map((tag) => document.querySelector(tag));
let [view, navigationCount, renderedHash] = [{}, 0, null];

async function renderRoute() {
  const navigationId = ++navigationCount;
  // A fragment is never sent to the server. Remove the token from the address bar immediately.
  if (location.hash.startsWith("#token=")) {
    const isValid = storeToken(location.hash);
    history.replaceState(null, "", "#identify");
    if (!isValid) return showSignInView(INVALID_TOKEN_MESSAGE);
  }
  if (!sessionStorage.token) return showSignInView();
  if (location.hash !== renderedHash) await closeDialogs();
  const [requestedName, ...parameters] = location.hash.slice(1).split("?")[0].split("/");
  const name = VIEWS.has(requestedName) ? requestedName : "identify";
  main.ariaBusy = "true";
  let nextView;
  try {
    if (!serverState.limits) [serverState.limits] = await Promise.all([getJson("limits"), loadPeople()]);
    nextView = await VIEWS.get(name)(...parameters);
  } catch (error) {
    nextView = { nodes: [createEmptyState("close", "This view cannot be shown", formatSentence(error.message), createElement("button", { onclick: renderRoute }, "Try again"))] };
  }
  if (navigationId !== navigationCount) return;
  for (const link of nav.children) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  nav.hidden = false;
  if (location.hash !== renderedHash) scrollTo(0, 0);
  renderedHash = location.hash;
  showView(nextView);
}

function showView(nextView) {
  view.close?.();
  view = nextView;
  main.ariaBusy = null;
  setChildren(main, view.nodes);
  main.querySelector("h1")?.focus({ preventScroll: true });
  view.focus?.();
}

function showSignInView(message) {
  navigationCount += 1;
  nav.hidden = true;
  closeDialogs();
  showView(renderSignInView(message, () => renderRoute().then(resumePolling)));
}

addEventListener("hashchange", renderRoute);
addEventListener("refresh", () => main.ariaBusy || nav.hidden || (view.refresh ? view.refresh(renderRoute) : renderRoute()));
addEventListener("unauthorized", () => {
  delete sessionStorage.token;
  serverState.limits = null;
  showSignInView(INVALID_TOKEN_MESSAGE);
});
addEventListener("unhandledrejection", (event) => {
  if (event.reason.status !== undefined) event.preventDefault();
  if (event.reason.status !== 401) showError(event.reason);
});
addEventListener("beforeunload", (event) => (hasUnsentFiles() || isEnrolling() || hasPendingChanges()) && event.preventDefault());

// An action can put another button under the pointer or the focus, which a repetition must not press.
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button, [role=button]") || event.target.closest(".controls, .viewer > header")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });
addEventListener("keydown", (event) => {
  if (!event.repeat || event.key !== "Enter") return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });

listenForFiles((files) => {
  if (nav.hidden) return;
  if (view.addFiles) return view.addFiles(files);
  location.hash = "identify";
  addFiles(files);
});
renderRoute();
