"use strict";
// Top level of the page: header, tabs, notices, and guards against losing unsaved input.
// A camera's tab key is its id.
const DEVICE_TAB = "device";
const NEW_CAMERA_TAB = "new";
let selectedTab = sessionStorage.getItem("tab") ?? DEVICE_TAB;
let isSaving = false;
let savedRevision = null;
let dismissedRevision = null;

function selectTab(tab) {
  if (tab !== selectedTab) errorMessage = "";
  selectedTab = tab;
  sessionStorage.setItem("tab", selectedTab);
  renderPage();
  document.querySelector("#tabs [aria-current=true]").focus();
}

// Opens the camera that the URL's fragment names. History also links to one of its shapes, or to a box to ignore.
function followLink() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const camera = site.cameras.find(({ name }) => name === parameters.get("camera"));
  if (!parameters.has("camera")) return;
  history.replaceState(null, "", location.pathname + location.search);
  if (!camera) return showError(`There is no camera called ${parameters.get("camera")}.`);
  selectTab(camera.id);
  const shape = getShapes(camera).find(({ group, name }) => parameters.get(SHAPE_NOUNS[group]) === name);
  if (shape) document.querySelector(`li[data-shape="${shape.id}"] select`).focus();
  if (parameters.has("ignore")) {
    const [x, y, width, height] = parameters.get("ignore").split(",").map(Number);
    const corners = [[x, y], [x + width, y], [x + width, y + height], [x, y + height]];
    addShape(camera, "ignore", corners.map((corner) => roundPoint(corner.map((coordinate) => clamp(coordinate, 0, 1)))));
  }
}

function describeUnfinishedSketch() {
  return `The ${SHAPE_NOUNS[sketch.group]} on ${findCamera(sketch.cameraId)?.name ?? "a removed camera"} is not finished.`;
}

// Returns a message about a sketch or typed input that a save would omit, or null if there is none.
function describeUnsubmittedInput() {
  if (sketch?.points.length) return `${describeUnfinishedSketch()} Finish or discard it.`;
  const [draft] = inputDrafts.values();
  if (draft?.error) return `What you typed for ${draft.title} was refused. ${draft.error}`;
  return draft ? `What you typed for ${draft.title} is not in use yet. Submit or cancel it.` : null;
}

const hasUnsavedChanges = () => Boolean(site?.unsaved_step_count || pendingEdits.length || describeUnsubmittedInput());
const canUndoCorner = () => isSketching() && sketch.points.length > 0;
const canUndo = () => Boolean(site.unsaved_step_count || pendingEdits.length || getRejectedDraftKeys().length || canUndoCorner());

function getSaveStatus() {
  if (isSaving) return "Checking and saving…";
  if (hasUnsavedChanges()) return "Not saved yet";
  return site.missing_keys.length ? "" : "Saved";
}

// Disabling a button would blur it, so these are only marked as disabled.
function renderHeader() {
  getElement("undo").ariaDisabled = !canUndo();
  getElement("save").ariaDisabled = isSaving || isDisconnected;
  patchChildren(getElement("save-status"), [getSaveStatus()]);
}

function renderNotices() {
  const renderNotice = (key, className, message, ...buttons) => h("div", { key, class: `notice ${className}` }, h("span", {}, message), buttons);
  const renderLink = (text, onClick) => renderButton(text, () => { onClick(); renderPage(); }, { key: text, class: "link" });
  const disconnectedAdvice = site.is_applied_on_save
    ? "If this lasts, reload the page."
    : "Run stillwatch-trainer setup again, and open the address that it prints.";
  const savedAdvice = site.is_applied_on_save
    ? "The cameras now use these settings."
    : ["The device applies it when you next run ", h("code", {}, "make deploy"), "."];
  return [
    isDisconnected && renderNotice("disconnected", "error", `The server cannot be reached. ${disconnectedAdvice}`),
    site.file_error && renderNotice("file", "error", site.file_error),
    errorMessage && errorMessage !== site.file_error && renderNotice("error", "error", errorMessage,
      getRejectedDraftKeys().length > 0 && renderLink("Discard what was refused", discardRejectedDrafts),
      renderLink("OK", () => { errorMessage = ""; })),
    site.notices.length > 0 && dismissedRevision !== site.revision && renderNotice("side-effects", "", site.notices.join(" "),
      renderLink("OK", () => { dismissedRevision = site.revision; })),
    savedRevision === site.revision && !hasUnsavedChanges() && renderNotice("saved", "success", ["Saved. ", savedAdvice],
      renderLink("OK", () => { savedRevision = null; })),
    sketch?.points.length > 0 && !isSketching() && renderNotice("sketch", "", describeUnfinishedSketch(),
      findCamera(sketch.cameraId) && renderLink("Go back to it", () => selectTab(sketch.cameraId)),
      renderLink("Discard it", () => setSketch(null))),
  ];
}

function renderView(camera) {
  if (camera) return renderCameraTab(camera);
  return selectedTab === NEW_CAMERA_TAB ? renderNewCameraTab() : renderDeviceTab();
}

function renderPage() {
  const camera = findCamera(selectedTab);
  const visibleTab = camera || selectedTab === NEW_CAMERA_TAB ? selectedTab : DEVICE_TAB;
  const tabs = [[DEVICE_TAB, "Device"], ...site.cameras.map(({ id, name }) => [id, name]), [NEW_CAMERA_TAB, "+ Camera"]];
  discardOrphanedDrafts();
  discardOutdatedPreview(camera);
  preserveFocus(() => {
    renderHeader();
    patchChildren(getElement("notices"), renderNotices());
    patchChildren(getElement("tabs"), tabs.map(([key, title]) =>
      renderButton(title, () => selectTab(key), { key, "aria-current": key === visibleTab })));
    patchChildren(getElement("view"), [renderView(camera)]);
  });
}

function undoStep() {
  if (canUndoCorner()) setSketch({ ...sketch, points: sketch.points.slice(0, -1) });
  else if (getRejectedDraftKeys().length) discardRejectedDrafts();
  else if (canUndo()) sendEdit({ endpoint: "undo" });
}

// Saves once every earlier edit has been accepted. If one is rejected, its error stays and nothing is saved.
async function saveDraft() {
  if (isSaving) return;
  isSaving = true;
  showError("");
  do {
    await Promise.all([submitFieldDrafts(), waitForEdits()]);
  } while (pendingEdits.length);
  const problem = errorMessage || describeUnsubmittedInput();
  if (problem) errorMessage = `Not saved. ${problem}`;
  else if (await sendEdit({ endpoint: "save" })) savedRevision = confirmedSite.revision;
  isSaving = false;
  renderPage();
}

// Reserves the notices' height, and scrolls the focused control, or its form's buttons, out from under them.
function handleNoticesResize([{ contentRect }]) {
  document.documentElement.style.setProperty("--notices-height", `${contentRect.height}px`);
  const focusedElement = document.activeElement;
  if (!contentRect.height || !focusedElement.matches("#view :is(input, select, button)")) return;
  const control = focusedElement.form?.querySelector(".actions") ?? focusedElement;
  const { top, bottom } = control.getBoundingClientRect();
  if (bottom > getElement("notices").getBoundingClientRect().top && top < innerHeight) control.scrollIntoView({ block: "nearest" });
}

getElement("undo").onclick = () => site && undoStep();
getElement("save").onclick = () => site && saveDraft();
document.onkeydown = (event) => {
  if ((event.ctrlKey || event.metaKey) && event.key === "z" && !event.target.matches("input")) undoStep();
};
window.onbeforeunload = (event) => {
  if (!isDisconnected && hasUnsavedChanges()) event.preventDefault();
};
window.onhashchange = () => site && followLink();
new ResizeObserver(handleNoticesResize).observe(getElement("notices"));
pollState().then(() => site && followLink());
pollPreview();
