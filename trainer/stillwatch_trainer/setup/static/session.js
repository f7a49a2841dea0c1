"use strict";
// Client for the server, which holds the draft. Edits are sent serially, each with the previous response's revision.
//
// An edit is {endpoint, changes, ...}. A change is {path, value} or {path, name}, and its path holds ids, never names.
// Its optional `shownValue` is the value in `site` once it is applied, if that differs from the `value` in the file.
const POLL_INTERVAL_MS = 1000;
// The server's latest state.
let confirmedSite = null;
// `confirmedSite` with `pendingEdits` applied. Controls show this, so a response never reverts a newer edit.
let site = null;
const pendingEdits = [];
let editQueue = Promise.resolve();
let errorMessage = "";
let isDisconnected = false;

// POSTs `body` to `url`, or GETs it if there is no `body`. Resolves to the parsed response, or a nullish value on failure.
async function fetchJson(url, body) {
  const options = body && { method: "POST", body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await fetch(url, options).catch(() => null);
  isDisconnected = !response || [401, 403, 502].includes(response.status);
  return response?.json().catch(() => null);
}

// Returns the value at `path` in `root`, or undefined. The key of an array's element is its id.
function findNode(root, path) {
  return path.reduce((node, key) => Array.isArray(node) ? node.find(({ id }) => id === key) : node?.[key], root);
}

// Applies `change` to `state`, without the side effects that the server adds.
function applyChange(state, { path, value, name, is_new, shownValue = value }) {
  const parent = findNode(state, path.slice(0, -1));
  const key = path.at(-1);
  if (!parent) return;
  if (!Array.isArray(parent)) {
    parent[key] = structuredClone(shownValue);
    return;
  }
  const index = parent.findIndex(({ id }) => id === key);
  if (index < 0) {
    if (is_new) parent.push({ id: key, name, ...value });
  } else if (name === undefined) {
    parent.splice(index, 1);
  } else {
    parent[index].name = name;
  }
}

function updateSite() {
  site = structuredClone(confirmedSite);
  for (const change of pendingEdits.flatMap((edit) => edit.changes ?? [])) applyChange(site, change);
}

// Queues `edit`, and shows its changes at once. Resolves to an error message, or to null if the server accepted it.
function queueEdit(edit) {
  const { endpoint = "change", ...body } = edit;
  pendingEdits.push(edit);
  editQueue = editQueue.then(async () => {
    const response = await fetchJson(endpoint, { revision: confirmedSite.revision, ...body });
    if (response?.cameras) confirmedSite = response;
    pendingEdits.shift();
    updateSite();
    if (response) return response.error ?? null;
    return isDisconnected ? "That was not applied, since the server cannot be reached." : "The request failed. The server's log may show the cause.";
  });
  updateSite();
  renderPage();
  return editQueue;
}

// Queues `edit`, and shows any error as a notice. Resolves to true if the server accepted it.
async function sendEdit(edit) {
  errorMessage = "";
  const error = await queueEdit(edit);
  if (error) errorMessage = error;
  renderPage();
  return !error;
}

const sendChanges = (...changes) => sendEdit({ changes });
// Returns a change that sets `path` to `value`, by removing its key from the file if that is `defaultValue`.
const createChange = (path, value, defaultValue = null) => ({ path, value: value === defaultValue ? null : value, shownValue: value });
const setValue = (path, value, defaultValue) => sendChanges(createChange(path, value, defaultValue));

// Resolves once the server has responded to every edit, including those that are queued meanwhile.
async function waitForEdits() {
  while (pendingEdits.length) await editQueue;
}

async function pollState() {
  const initialQueue = editQueue;
  const response = pendingEdits.length ? null : await fetchJson("state");
  // The response is stale if an edit was queued during the request.
  if (response?.cameras && editQueue === initialQueue) {
    confirmedSite = response;
    updateSite();
  }
  if (site) renderPage();
  setTimeout(pollState, POLL_INTERVAL_MS);
}

function showError(message) {
  errorMessage = message;
  renderPage();
}
