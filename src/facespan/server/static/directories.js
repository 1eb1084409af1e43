// The directories view: adding, updating and removing directories, XMP sidecars and backups.

import { buildPath, getJson, sendRequest, serverState } from "./api.js";
import { showChoiceDialog, showConfirmDialog, showDialog } from "./dialogs.js";
import { createAlert, createElement, createEmptyState, createHeading, createIcon, createIconButton, createProgressBar, paginateList, setChildren, setProgress } from "./dom.js";
import { describeRootOption, saveFile } from "./downloads.js";
import { formatCount, formatProgress, formatSentence, getBaseName } from "./format.js";
import { showToast } from "./notices.js";
import { loadPeople } from "./people-store.js";

const [POLL_MILLISECONDS, RETRY_MILLISECONDS] = [400, 3000];
const SUBTITLE = "The server reads your photos and videos where they are, and never changes them.";
const XMP_CHOICES = { false: "Confirmed names and automatic matches", true: "Confirmed names only" };

function describeResult({ kind, result }) {
  if (kind === "xmp") return [`Wrote ${formatCount(result.written, "sidecar")}; ${result.unchanged.toLocaleString()} unchanged.`];
  return [
    `${["added", "updated", "moved", "removed", "unchanged"].map((key) => `${result[key].toLocaleString()} ${key}`).join(", ")}.`,
    result.xmp_labels && `Named ${formatCount(result.xmp_labels, "face")} from photo tags.`,
    result.xmp_doubtful && `Left ${formatCount(result.xmp_doubtful, "doubtful photo tag")} for review.`,
    result.unavailable && `Kept ${formatCount(result.unavailable, "missing file")}, whose drive may be disconnected. If they have moved, add their new directory.`,
  ].filter(Boolean);
}

function createResult(job) {
  if (job.error) return createAlert(formatSentence(job.error));
  const errors = [...job.result.failures.map(({ file, reason }) => `${file}: ${reason}`), ...job.result.xmp_errors ?? []];
  const list = createElement("ul");
  return [
    createElement("p", { role: "status" }, describeResult(job).join(" ")),
    job.result.added && createElement("a.button", { href: "#review" }, "Review the faces"),
    errors.length && createElement("details", {}, createElement("summary.error-text", {}, formatCount(errors.length, "error")),
      list, paginateList(list, errors, 50, (text) => createElement("li", {}, text))),
  ];
}

export async function renderDirectoriesView() {
  if (!serverState.limits.has_roots) {
    return { nodes: [createHeading("Directories", SUBTITLE), createEmptyState("directory", "Directories are switched off", describeRootOption())] };
  }
  const [jobCard, content] = [createElement("div.card.directory-job"), createElement("div")];
  const progressLabel = createElement("p");
  const progressBar = createProgressBar();
  const stopButton = createElement("button", { onclick: stopJob }, "Stop");
  const startJob = async (path, body) => sendRequest("POST", path, { body }).then(refresh);
  const addButton = createElement("button.primary", { onclick: () => showDirectoryPicker(state.roots, (path) => startJob("directories", { path })) }, createIcon("plus"), "Add a directory");
  const updateButton = createElement("button", { onclick: () => startJob("directories/update") }, "Update");
  const xmpButton = createElement("button", {
    onclick: () => showChoiceDialog("Write names to XMP sidecars beside the photos", XMP_CHOICES, "Write", (choice) => startJob(`directories/xmp?labels_only=${choice}`)),
  }, "Write XMP");
  const backupButton = createElement("button", { onclick: () => saveFile("backup") }, createIcon("download"), "Back up");
  let [state, timer, isClosed, isRunning] = [null, null, false, false];

  async function stopJob() {
    clearTimeout(timer);
    await sendRequest("DELETE", `directories/jobs/${state.job_id}`).finally(refresh);
    showToast("Stopped. The next run continues from here.");
  }

  function createRow({ path, files, available, exclude }) {
    const onclick = () => showConfirmDialog(`Remove ${path}?`, "Its faces leave the collection. The files stay, and the names that you gave apply again if you add it later.",
      "Remove", () => sendRequest("DELETE", buildPath("directories", { path })).then(refresh));
    return createElement("li.card", {}, createIcon("directory"),
      createElement("div", {}, createElement("strong", {}, path),
        createElement("small.muted", {}, formatCount(files, "file"), exclude.length && `, without ${exclude.join(", ")}`),
        !available && createElement("small.error-text", {}, "Not found. Its drive may be disconnected, so its faces are kept. If it has moved, add it again.")),
      createElement("button.quiet", { onclick, disabled: isRunning, "aria-label": `Remove ${path}` }, "Remove"));
  }

  /** Shows the latest job, and polls it while it runs. */
  async function refreshJob() {
    const job = state.job_id && (await getJson(`directories/jobs/${state.job_id}`));
    isRunning = job?.expires === null;
    if (!isRunning) return setChildren(jobCard, job && createResult(job));
    progressLabel.textContent = formatProgress(job.kind === "xmp" ? "Writing XMP" : "Indexing", job.progress);
    setProgress(progressBar, job.progress);
    if (!stopButton.isConnected) setChildren(jobCard, progressLabel, progressBar, stopButton);
    scheduleTask(() => refreshJob().then(() => isRunning || refresh()), POLL_MILLISECONDS);
  }

  function scheduleTask(task, delay) {
    clearTimeout(timer);
    timer = setTimeout(() => isClosed || task().catch(() => scheduleTask(refresh, RETRY_MILLISECONDS)), delay);
  }

  async function refresh() {
    state = await getJson("directories");
    await refreshJob();
    // A job that has just finished may have changed the counts, and added people from tags.
    if (state.job_id && !isRunning) [state] = await Promise.all([getJson("directories"), loadPeople()]);
    const list = createElement("ul.directories");
    addButton.disabled = isRunning;
    updateButton.disabled = isRunning || !state.directories.length;
    xmpButton.disabled = isRunning;
    setChildren(content, state.directories.length || isRunning
      ? [list, paginateList(list, state.directories, 100, createRow)]
      : createEmptyState("directory", "No directories yet", "Add one to find the faces in it. After an upgrade, add each of your directories once more."));
  }

  await refresh();
  return { refresh, close: () => (isClosed = true), nodes: [createHeading("Directories", SUBTITLE, addButton, updateButton, xmpButton, backupButton), jobCard, content] };
}

/** Calls `onConfirm` with the path of the directory that is open. */
async function showDirectoryPicker(roots, onConfirm) {
  const content = createElement("div.picker");
  const button = createElement("button.primary", { type: "submit" }, "Add this directory");
  const top = roots.length === 1 ? roots : [];
  let [pathStack, requestCount] = [top, 0]; // the directories from a root to the open one

  async function openDirectory(nextPathStack) {
    const [path, requestId] = [nextPathStack.at(-1), ++requestCount];
    let emptyText = "It has no subdirectories.";
    const children = path ? await getJson("directories/children", { path }).catch((error) => {
      emptyText = formatSentence(error.message);
      return [];
    }) : roots;
    if (requestId !== requestCount) return;
    pathStack = nextPathStack;
    button.disabled = !path;
    const title = createElement("strong", { tabindex: -1 }, path ?? "Choose where to start");
    const list = createElement("ul");
    const moreButton = paginateList(list, children, 200, (child) => createElement("li", {},
      createElement("button.quiet", { onclick: () => openDirectory([...pathStack, child]) },
        createIcon("directory"), createElement("span.name", {}, path ? getBaseName(child) : child), createIcon("forward"))));
    setChildren(content,
      createElement("header", {}, pathStack.length > top.length && createIconButton("back", "Parent directory", () => openDirectory(pathStack.slice(0, -1))), title),
      createElement("div.entries", {}, list, moreButton, !children.length && createElement("p.muted", {}, emptyText)));
    title.focus();
  }

  await openDirectory(top);
  return showDialog("Add a directory", content, button, () => onConfirm(pathStack.at(-1)));
}
