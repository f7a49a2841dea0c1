"use strict";
// Router of the main page. A route is `#/<name>[/<id>][?<parameters>]`, and its name selects one of `extensions.views`.
let currentRoute = null;
let refreshTimerId = null;
let loadError = "";
let actionError = "";

const getCurrentView = () => extensions.views[currentRoute.name];

// Returns the route in `hash`, or null if it names no view.
function parseRoute(hash) {
  const [, name, id, query] = hash.match(/^#\/(\w+)(?:\/([^?]*))?(?:\?(.*))?$/) ?? [];
  if (!Object.hasOwn(extensions.views, name)) return null;
  // Unlike decodeURIComponent, URLSearchParams accepts a malformed escape.
  return { name, id: new URLSearchParams(`id=${id}`).get("id"), parameters: Object.fromEntries(new URLSearchParams(query)) };
}

function renderPage() {
  const dismissError = () => { actionError = ""; renderPage(); };
  patchChildren(getElement("errors"), [
    loadError && h("p", { class: "notice error" }, loadError),
    actionError && h("p", { class: "notice error" }, `${actionError} `, renderButton("OK", dismissError, { class: "link" })),
  ]);
  patchChildren(getElement("view"), [h("div", { key: currentRoute.name }, getCurrentView().render(currentRoute))]);
}

// Runs the asynchronous `action` of the user, and renders the page. If it fails, shows `failureMessage` and the cause.
async function runAction(failureMessage, action) {
  try {
    await action();
    actionError = "";
  } catch (error) {
    actionError = `${failureMessage} ${error.message}`;
  }
  renderPage();
}

// Loads the current view's data, renders it, and schedules the next refresh. A hidden page makes no requests.
async function refreshView() {
  const route = currentRoute;
  const view = getCurrentView();
  let message = "";
  try {
    await view.load?.(route);
  } catch (error) {
    message = error.message;
  }
  if (route !== currentRoute) return;
  loadError = message;
  renderPage();
  clearTimeout(refreshTimerId);
  if (view.refreshIntervalMs && !document.hidden) refreshTimerId = setTimeout(refreshView, view.refreshIntervalMs);
}

function handleRouteChange() {
  if (currentRoute) getCurrentView().leave?.();
  clearTimeout(refreshTimerId);
  currentRoute = parseRoute(location.hash) ?? parseRoute(CONSTANTS.start_url);
  loadError = "";
  actionError = "";
  const view = getCurrentView();
  const tabName = view.tab ?? currentRoute.name;
  for (const link of document.querySelectorAll("#navigation a")) link.ariaCurrent = link.hash === `#/${tabName}` ? "page" : null;
  document.title = `${capitalise(tabName)} · stillwatch`;
  scrollTo(0, 0);
  view.enter?.(currentRoute);
  renderPage();
  refreshView();
}

// This event fires after the extension scripts have run.
document.addEventListener("DOMContentLoaded", () => {
  history.scrollRestoration = "manual";
  window.onhashchange = handleRouteChange;
  document.onvisibilitychange = () => document.hidden || refreshView();
  handleRouteChange();
});
