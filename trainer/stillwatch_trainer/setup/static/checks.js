"use strict";
// Results of `stillwatch check`, as {signature, result, wasLive}, by query string. `result` is undefined while it runs.
const checkCache = new Map();

const getCheckQuery = (name, camera) => String(new URLSearchParams({ name, ...camera && { camera: camera.id } }));
const hasCheckPassed = (name) => checkCache.get(getCheckQuery(name))?.result?.has_passed;

// Returns the cache entry for `query`. The check starts on first use, and again whenever `settings` changes.
function requestCheck(query, settings) {
  const signature = JSON.stringify(settings);
  // The server checks its own draft, which lacks the pending edits.
  if (checkCache.get(query)?.signature !== signature && !pendingEdits.length) {
    const entry = { signature };
    checkCache.set(query, entry);
    fetchJson(`check?${query}`, {}).then((response) => {
      entry.result = response?.result ?? null;
      renderPage();
    });
  }
  return checkCache.get(query);
}

// Discards the result of `camera`'s check if it contradicts `isLive`, the state of its preview.
// That happens once for each change of `isLive`, since repeated logins with a wrong password lock a camera.
function reconcileCameraCheck(camera, isLive) {
  const query = getCheckQuery("camera", camera);
  const entry = checkCache.get(query);
  if (!entry) return;
  entry.wasLive ??= isLive;
  if (!entry.result) return;
  if (entry.wasLive !== isLive && entry.result.has_passed !== isLive) checkCache.delete(query);
  entry.wasLive = isLive;
}

// Renders the check called `name`, of `camera` or else of the site. It depends on `settings`.
function renderCheck({ name, camera, title, settings }) {
  const query = getCheckQuery(name, camera);
  const result = requestCheck(query, settings)?.result;

  function rerunCheck() {
    if (result !== undefined) checkCache.delete(query);
    renderPage();
  }

  return h("div", { class: "checks", role: "status", key: name },
    result === undefined && renderHint("Checking…"),
    result && h("p", { class: result.has_passed ? "passed" : "failed" }, h("b", {}, `${title}: `), result.message),
    renderButton("Check again", rerunCheck, { class: "link", "aria-disabled": result === undefined }));
}
