"use strict";
// Shapes, and the drawing of a new one. Points are fractions of the image in the reference view.
const SHAPE_NOUNS = { zones: "zone", lines: "line", ignore: "ignored area", privacy: "privacy mask" };
const CLOSE_DISTANCE_PX = 10;
// The unfinished shape, as {cameraId, group, points}, or null. It persists across reloads.
let sketch = JSON.parse(sessionStorage.getItem("sketch"));

const isNamedGroup = (group) => group === "zones" || group === "lines";
const roundPoint = (point) => point.map((coordinate) => Number(coordinate.toFixed(3)));
const isSketching = () => sketch?.cameraId === selectedTab;
const hasBothLineEnds = () => sketch.group === "lines" && sketch.points.length === 2;
// `crypto.randomUUID` is unavailable on a page that is served over HTTP to another computer.
const generateId = () => `#${crypto.getRandomValues(new BigUint64Array(1))[0].toString(16)}`;

// Returns the shapes of `camera`, each with its `group`, `path` and `title`.
function getShapes(camera) {
  return Object.entries(SHAPE_NOUNS).flatMap(([group, noun]) => camera[group].map((shape, index) => ({
    ...shape, group, path: ["cameras", camera.id, group, shape.id], title: isNamedGroup(group) ? shape.name : `${noun} ${index + 1}`,
  })));
}

const setShapePoints = (shape, points) => setValue([...shape.path, "points"], points);
const removeShape = (shape) => setValue(shape.path, null);

// Adds a shape with the first unused default name, and with `settings`. Resolves to true if it was accepted.
function addShape(camera, group, points, settings = {}) {
  const names = camera[group].map(({ name }) => name);
  let suffix = 1;
  while (names.includes(`${SHAPE_NOUNS[group]} ${suffix}`)) suffix += 1;
  const path = ["cameras", camera.id, group, generateId()];
  return sendChanges(
    { path, is_new: true, name: `${SHAPE_NOUNS[group]} ${suffix}`, value: { points } },
    ...Object.entries(settings).map(([field, value]) => ({ path: [...path, "rules", MAIN_RULE_KINDS[group], field], value })));
}

function setSketch(newSketch) {
  sketch = newSketch;
  sessionStorage.setItem("sketch", JSON.stringify(sketch));
  renderPage();
}

function startSketch(group) {
  if (sketch?.points.length) return showError("Finish or discard the unfinished shape first.");
  errorMessage = "";
  setSketch({ cameraId: selectedTab, group, points: [] });
  getElement("stage").focus({ preventScroll: true });
  getElement("stage").scrollIntoView({ block: "nearest" });
}

function addSketchCorner(point) {
  if (hasBothLineEnds()) return;
  const { points } = sketch;
  const isNearCorner = (corner) => Boolean(corner) && getDistancePx(point, corner) < CLOSE_DISTANCE_PX;
  // A double click, or a click on the first corner, closes the shape.
  if (isNearCorner(points[0]) || isNearCorner(points.at(-1))) return finishSketch();
  errorMessage = "";
  setSketch({ ...sketch, points: [...points.slice(0, CONSTANTS.max_point_count - 1), roundPoint(point)] });
  if (hasBothLineEnds()) getElement("count-line").focus();
}

// Adds the sketch as a shape with `settings`. If the server rejects it, it becomes the sketch again.
async function finishSketch(settings) {
  const finishedSketch = sketch;
  const { cameraId, group, points } = sketch;
  if (group === "lines" && !settings) return showError(points.length < 2 ? "A line needs two ends." : "Choose whether the line counts or alerts.");
  if (group !== "lines" && points.length < 3) return showError("It needs at least three corners.");
  const request = addShape(findCamera(cameraId), group, points, settings);
  getElement("stage")?.focus({ preventScroll: true });
  setSketch(null);
  if (!await request && !sketch?.points.length) setSketch(finishedSketch);
}
