"use strict";
// Requests to the app's API, and the hooks through which other scripts extend the main page.
const REQUEST_TIMEOUT_MS = 15000;
const DISCONNECTED_MESSAGE = "The device cannot be reached, so this page may be out of date.";

// `views` maps a route's name to `{ render(route), load(route), enter(route), leave(), refreshIntervalMs, tab }`.
// Only `render` is required. The functions are overridden by `stillwatch-trainer review`.
const extensions = {
  views: {},
  renderHistoryHeader: () => null,
  renderEntryFooter: () => null,
  renderFitInstruction: null,
  formatTime: null,
};

// GETs `path`, or POSTs `body` as JSON. Resolves to the response, and rejects with a message for the user.
async function sendRequest(path, body) {
  const postOptions = body && { method: "POST", body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await fetch(path, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS), ...postOptions }).catch(() => {
    throw new Error(DISCONNECTED_MESSAGE);
  });
  if (response.ok) return response;
  if (response.status === 401 && CONSTANTS.can_log_out) location.assign(`login${location.hash}`);
  const content = await response.json().catch(() => null);
  throw new Error(content?.error ?? DISCONNECTED_MESSAGE);
}

const fetchJson = async (path, body) => (await sendRequest(path, body)).json();

// Returns `path` with the truthy entries of `parameters` as its query.
function buildUrl(path, parameters) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return query ? `${path}?${query}` : path;
}

// Replaces the current route's parameters with `changes`, without adding an entry to the browser's history.
function updateRoute(route, changes) {
  location.replace(buildUrl(`#/${route.name}`, { ...route.parameters, ...changes }));
}

// Filter values, current date and time zone of the history, or null before the first response.
let historyOverview = null;

// Updates `historyOverview`, and resolves to true if there is a history.
async function loadHistoryOverview() {
  historyOverview = await fetchJson("api/history");
  return historyOverview.is_enabled;
}
