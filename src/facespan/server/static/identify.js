// The identification view. Its uploads and the polling of their jobs continue while other views are open.

import { createFormData, getJson, sendRequest, serverState } from "./api.js";
import { showConfirmDialog } from "./dialogs.js";
import { createElement, createHeading } from "./dom.js";
import { createDownloadButton } from "./downloads.js";
import { createDropZone } from "./files.js";
import { formatCount, formatDuration } from "./format.js";
import { hideNotice, showNotice } from "./notices.js";
import { createTaskQueue, sleep } from "./tasks.js";
import { UploadCard } from "./upload-card.js";

export async function renderIdentifyView() {
  await refreshJobs();
  const retentionPeriod = formatDuration(serverState.limits.keep_seconds);
  const clearText = `The uploads, their previews and their faces are erased now instead of after ${retentionPeriod}. Indexed directories stay, and so do enrolled people, with the samples that naming a face added: see People. A label stays without its face, and applies if the same file returns.`;
  const heading = createHeading("Identify", `See who is in your photos and videos. Uploads are erased after ${retentionPeriod}.`,
    createElement("a.button", { href: "#review/clusters" }, "Name unknown faces"),
    createDownloadButton("jobs", {}, "uploads"),
    createElement("button", { onclick: () => showConfirmDialog("Clear the uploads?", clearText, "Clear", clearUploads) }, "Clear uploads"));
  heading.classList.add("needs-results");
  return {
    refresh: refreshJobs,
    nodes: [
      heading, lostFileNames.length > 0 && createLostFilesWarning(),
      createDropZone("Add photos or videos", "Drop or choose files: JPEG, HEIC, PNG, MP4, MOV, AVI and more", addFiles), cardList,
    ],
  };
}

function createLostFilesWarning() {
  function onclick() {
    lostFileNames.length = 0;
    warning.remove();
  }
  const warning = createElement("div.warning", { role: "alert" },
    createElement("p", {}, createElement("strong", {}, `${formatCount(lostFileNames.length, "file was", "files were")} not sent before the page was reloaded: `), lostFileNames.join(", ")),
    createElement("button", { onclick }, "Dismiss"));
  return warning;
}

const MAX_UNFINISHED_JOBS = 8; // below the server's default queue limit
const [ACTIVE_POLL_MILLISECONDS, IDLE_POLL_MILLISECONDS, MIN_RETRY_MILLISECONDS, MAX_RETRY_MILLISECONDS] = [250, 5000, 1000, 15_000];

const cardList = createElement("div.results");
const uploads = new Set(); // each has `card` and `isFinished`, and may have `file`, `jobId` and `controller`
const enqueueUpload = createTaskQueue();
const enqueueJobTask = createTaskQueue(); // a stale job list must not overwrite a newer change
let [timer, retryDelay] = [null, MIN_RETRY_MILLISECONDS];

const listUnfinished = () => [...uploads].filter((upload) => upload.jobId && !upload.isFinished);
const listUnsent = () => [...uploads].filter((upload) => !upload.jobId);
export const hasUnsentFiles = () => listUnsent().some((upload) => !upload.isFinished);

/** The names of the files that had not been sent when the page was last unloaded. */
const lostFileNames = JSON.parse(sessionStorage.unsentFileNames ?? "[]");
addEventListener("pagehide", () => (sessionStorage.unsentFileNames = JSON.stringify(listUnsent().map((upload) => upload.file.name))));

function createUpload(fileName, fields) {
  const upload = { ...fields, isFinished: false, card: new UploadCard(fileName, () => dismissUpload(upload)) };
  uploads.add(upload);
  return upload;
}

export function addFiles(files) {
  const added = files.map((file) => createUpload(file.name, { file }));
  cardList.prepend(...added.map((upload) => upload.card.node));
  added.forEach(submitUpload);
}

function failUpload(upload, message) {
  Object.assign(upload, { jobId: null, isFinished: true });
  upload.card.showError(message, () => submitUpload(upload));
}

function submitUpload(upload) {
  Object.assign(upload, { isFinished: false, controller: new AbortController() });
  upload.card.showProgress("Waiting");
  enqueueUpload(async () => {
    while (listUnfinished().length >= MAX_UNFINISHED_JOBS) await sleep(100);
    if (!uploads.has(upload)) return;
    try {
      // After the last byte the server creates the job anyway, so an abort would orphan it.
      const { controller } = upload;
      const onProgress = (fraction) => {
        upload.card.showProgress("Uploading", fraction);
        if (fraction === 1) upload.controller = null;
      };
      upload.isSending = true;
      const job = await sendRequest("POST", "jobs?review=true", { body: createFormData([upload.file]), signal: controller.signal, onProgress });
      if (!uploads.has(upload)) return await sendRequest("DELETE", `jobs/${job.id}`);
      await enqueueJobTask(() => (upload.jobId = job.id));
      if (listUnfinished().length === 1) schedulePoll(100);
    } catch (error) {
      failUpload(upload, error.message);
    } finally {
      upload.isSending = false;
    }
  });
}

function removeUpload(upload) {
  upload.controller?.abort();
  uploads.delete(upload);
  upload.card.remove();
}

function dismissUpload(upload) {
  return enqueueJobTask(async () => {
    if (upload.jobId) await sendRequest("DELETE", `jobs/${upload.jobId}`);
    removeUpload(upload);
  });
}

function clearUploads() {
  return enqueueJobTask(async () => {
    await sendRequest("DELETE", "kept");
    uploads.forEach(removeUpload);
  });
}

function schedulePoll(delay) {
  clearTimeout(timer);
  timer = setTimeout(pollJobs, delay);
}

async function pollJobs() {
  if (!sessionStorage.token) return; // signing in renders a view, which resumes polling
  if (!listUnfinished().length && (!cardList.isConnected || document.hidden)) return schedulePoll(IDLE_POLL_MILLISECONDS);
  try {
    await refreshJobs();
  } catch (error) {
    if (error.status === 401) return hideNotice("connection");
    showNotice("connection", "The server is not responding. The page will reconnect when it is back.", { isError: true });
    for (const { card } of listUnfinished()) card.showProgress("Interrupted");
    schedulePoll(retryDelay);
    retryDelay = Math.min(2 * retryDelay, MAX_RETRY_MILLISECONDS);
  }
}

export const resumePolling = () => schedulePoll(ACTIVE_POLL_MILLISECONDS);

function refreshJobs() {
  return enqueueJobTask(async () => {
    const startTime = performance.now();
    await renderJobs((await getJson("jobs")).filter((job) => job.upload));
    hideNotice("connection");
    retryDelay = MIN_RETRY_MILLISECONDS;
    schedulePoll((listUnfinished().length ? ACTIVE_POLL_MILLISECONDS : IDLE_POLL_MILLISECONDS) + 2 * (performance.now() - startTime));
  });
}

async function renderJobs(jobs) {
  const jobIds = new Set(jobs.map((job) => job.id));
  for (const upload of [...uploads].filter(({ jobId }) => jobId && !jobIds.has(jobId))) {
    if (upload.file && !upload.isFinished) failUpload(upload, "the server stopped before it had read this file");
    else removeUpload(upload);
  }
  const uploadsByJobId = new Map([...uploads].map((upload) => [upload.jobId, upload]));
  const isSending = [...uploads].some((upload) => upload.isSending); // its job may be listed already
  await Promise.allSettled(jobs.map((job) => {
    let upload = uploadsByJobId.get(job.id);
    if (!upload && isSending) return null;
    if (!upload) cardList.prepend((upload = createUpload(job.file, { jobId: job.id })).card.node);
    if (job.state === "failed" && upload.file) {
      failUpload(upload, job.error);
      return sendRequest("DELETE", `jobs/${job.id}`);
    }
    upload.isFinished = job.expires !== null;
    return upload.card.update(job);
  }));
}
