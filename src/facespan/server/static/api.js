// The HTTP client.

import { sleep } from "./tasks.js";

export const API_URL = new URL("../v1/", import.meta.url);
const POLL_MILLISECONDS = 200;

export const serverState = { limits: null };

/**
 * Sends `body` as FormData, a Blob or JSON, with XMLHttpRequest because fetch reports no upload progress.
 * Resolves to `{ body, getHeader }`. A failure rejects with an Error that has `status`, which is 0
 * without a response, and `reasonCode`. A 401 also dispatches the event "unauthorized".
 */
export function fetchResponse(method, path, { body, type = "json", signal, onProgress } = {}) {
  return new Promise((resolve, reject) => {
    const [request, token] = [new XMLHttpRequest(), sessionStorage.token];
    request.open(method, new URL(path, API_URL));
    request.responseType = type;
    request.setRequestHeader("Authorization", `Bearer ${token}`);
    if (body && !(body instanceof FormData || body instanceof Blob)) {
      request.setRequestHeader("Content-Type", "application/json");
      body = JSON.stringify(body);
    }
    if (onProgress) request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    signal?.addEventListener("abort", () => request.abort());
    request.onabort = () => reject(signal.reason);
    request.onerror = () => reject(Object.assign(new Error("the server is not responding"), { status: 0 }));
    request.onload = async () => {
      const { status, response } = request;
      if (status < 300) return resolve({ body: response, getHeader: (name) => request.getResponseHeader(name) });
      if (status === 401 && token === sessionStorage.token) dispatchEvent(new Event("unauthorized"));
      const failure = response instanceof Blob ? await new Response(response).json().catch(() => null) : response;
      const message = failure?.error ?? `the server returned HTTP ${status}`;
      reject(Object.assign(new Error(message), { status, reasonCode: failure?.reason_code }));
    };
    request.send(body);
  });
}

export const sendRequest = async (...parameters) => (await fetchResponse(...parameters)).body;

/** An array value repeats its key, and a null or false value is omitted. */
export function buildPath(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([key, value]) => [value].flat().map((item) => [key, item]));
  const text = String(new URLSearchParams(pairs.filter(([, value]) => value != null && value !== false)));
  return text ? `${path}?${text}` : path;
}

export const getJson = (path, query) => sendRequest("GET", buildPath(path, query));
export const fetchBlob = (path) => sendRequest("GET", path, { type: "blob" });

/** Resolves to `{ blob, size }`, where `size` is that of the original. */
export async function fetchImage(path) {
  const { body, getHeader } = await fetchResponse("GET", path, { type: "blob" });
  const [width, height] = getHeader("X-Original-Size").split("x").map(Number);
  return { blob: body, size: { width, height } };
}

/** Polls `path` until `job` finishes or `signal` aborts, and resolves to its last state. With `retries`, it outlasts an outage. */
export async function waitForJob(job, path, { signal, onProgress, retries = false } = {}) {
  while (job.expires === null && !signal?.aborted) {
    onProgress?.(job);
    await sleep(POLL_MILLISECONDS);
    if (!signal?.aborted) job = await getJson(path).catch((error) => (retries && !error.status ? job : Promise.reject(error)));
  }
  return job;
}

export function createFormData(files, fields = {}) {
  const maxBytes = serverState.limits.upload_bytes;
  if (files.reduce((size, file) => size + file.size, 0) > maxBytes) {
    throw new Error(`larger than the limit of ${Math.round(maxBytes / 2 ** 20).toLocaleString()} MiB`);
  }
  const data = new FormData();
  for (const [name, value] of Object.entries(fields)) data.append(name, value);
  for (const file of files) data.append("file", file);
  return data;
}
