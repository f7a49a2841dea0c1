"use strict";
// The preview image with its shapes, which can be dragged.
const ARROW_KEY_VECTORS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEY_STEP = 0.02;
const FINE_KEY_STEP = 0.002;
// On a shorter edge, the handle that adds a corner would overlap the corners' handles.
const MIN_SPLIT_EDGE_PX = 60;
// Where parts of shapes overlap, the pointer selects the first of these.
const PART_PRIORITY = ["corner", "line", "midpoint", "area"];
let cursor = [0.5, 0.5];
// The shape being dragged, as {shape, cornerIndex, startPosition, startPoints, points}, or null.
let drag = null;

const getStageSize = () => [getElement("stage")?.clientWidth ?? 1, getElement("stage")?.clientHeight ?? 1];
const getViewShift = () => preview.shift ?? [0, 0];
const getKeyOffset = (event) => ARROW_KEY_VECTORS[event.key].map((sign) => sign * (event.shiftKey ? FINE_KEY_STEP : KEY_STEP));
const getDistancePx = (start, end) => Math.hypot(...getStageSize().map((size, axis) => (end[axis] - start[axis]) * size));
// Edge `index` of a polygon leads from that corner to the next.
const getEdge = (points, index) => [points[index], points[(index + 1) % points.length]];
const getMidpoint = ([start, end]) => roundPoint(start.map((coordinate, axis) => (coordinate + end[axis]) / 2));
const splitEdge = (points, index) => points.toSpliced(index + 1, 0, getMidpoint(getEdge(points, index)));
const canAddCorner = (shape) => shape.group !== "lines" && shape.points.length < CONSTANTS.max_point_count;

function computeArea(points) {
  const crossProducts = points.map((_, index) => {
    const [start, end] = getEdge(points, index);
    return start[0] * end[1] - end[0] * start[1];
  });
  return Math.abs(crossProducts.reduce((sum, product) => sum + product)) / 2;
}

// Adds a corner in the middle of the longest edge of `shape`, and focuses it.
function addCorner(shape) {
  const lengths = shape.points.map((_, index) => getDistancePx(...getEdge(shape.points, index)));
  const edgeIndex = lengths.indexOf(Math.max(...lengths));
  setShapePoints(shape, splitEdge(shape.points, edgeIndex));
  document.querySelector(`[data-shape="${shape.id}"][data-part=corner][data-index="${edgeIndex + 1}"]`)?.focus();
}

// Returns `points` with the one at `cornerIndex`, or all if that is undefined, moved by `offset` but clamped to the image.
function translatePoints(points, cornerIndex, offset) {
  const selectedPoints = cornerIndex === undefined ? points : [points[cornerIndex]];
  const clampedOffset = offset.map((distance, axis) => {
    const coordinates = selectedPoints.map((point) => point[axis]);
    return clamp(distance, -Math.min(...coordinates), 1 - Math.max(...coordinates));
  });
  const translatePoint = (point) => roundPoint(point.map((coordinate, axis) => clamp(coordinate + clampedOffset[axis], 0, 1)));
  return points.map((point) => selectedPoints.includes(point) ? translatePoint(point) : point);
}

// Returns the position of the pointer `event` in the reference view.
function getPointerPosition(event) {
  const bounds = getElement("stage").getBoundingClientRect();
  const [shiftX, shiftY] = getViewShift();
  return [
    clamp((event.clientX - bounds.left) / bounds.width - shiftX, 0, 1),
    clamp((event.clientY - bounds.top) / bounds.height - shiftY, 0, 1),
  ];
}

// Returns the {element, shape, part, index} that a pointer `event` selects, or undefined.
// Among handles that is the nearest, and among areas the smallest, so that no shape can cover another.
function findPointerTarget(event) {
  const shapes = getShapes(findCamera(selectedTab));
  const position = getPointerPosition(event);
  const targets = document.elementsFromPoint(event.clientX, event.clientY).filter(({ dataset }) => dataset.part).map((element) => {
    const { part } = element.dataset;
    const index = Number(element.dataset.index);
    const shape = shapes.find(({ id }) => id === element.dataset.shape);
    const cost = part === "corner" ? getDistancePx(position, shape.points[index]) : computeArea(shape.points);
    return { element, shape, part, index, cost };
  });
  const getRank = ({ part }) => PART_PRIORITY.indexOf(part);
  return targets.toSorted((first, second) => getRank(first) - getRank(second) || first.cost - second.cost)[0];
}

function startDrag(event) {
  const target = findPointerTarget(event);
  if (!target) return;
  const { element, shape, part, index } = target;
  const startPoints = part === "midpoint" ? splitEdge(shape.points, index) : shape.points;
  const cornerIndex = { corner: index, midpoint: index + 1 }[part];
  drag = { shape, cornerIndex, startPosition: getPointerPosition(event), startPoints, points: startPoints };
  getElement("stage").setPointerCapture(event.pointerId);
  (part === "midpoint" ? getElement("stage") : element).focus({ preventScroll: true, focusVisible: false });
  renderPage();
}

function finishDrag() {
  if (!drag) return;
  const { shape, points } = drag;
  drag = null;
  if (String(points) !== String(shape.points)) setShapePoints(shape, points);
}

// Returns the attributes of `part` of `shape`, with which the keyboard moves the corner at `index`, or else the whole shape.
function getPartProperties(shape, part, index) {
  const isCorner = part === "corner";
  const dataset = { "data-shape": shape.id, "data-part": part, "data-index": index };
  if (part === "midpoint") return dataset;
  return {
    ...dataset,
    tabindex: isSketching() ? null : 0,
    role: "button",
    "aria-label": isCorner ? `${shape.title}, corner ${index + 1}` : shape.title,
    onkeydown(event) {
      const isDeleteKey = event.key === "Delete" || event.key === "Backspace";
      if (ARROW_KEY_VECTORS[event.key]) setShapePoints(shape, translatePoints(shape.points, index, getKeyOffset(event)));
      else if (isDeleteKey && isCorner && shape.points.length > 3) setShapePoints(shape, shape.points.toSpliced(index, 1));
      else if (isDeleteKey) removeShape(shape);
      else return;
      event.preventDefault();
    },
  };
}

const STAGE_HANDLERS = {
  onclick(event) {
    if (!isSketching()) return;
    cursor = getPointerPosition(event);
    addSketchCorner(cursor);
  },
  onpointerdown(event) {
    if (isSketching() || event.button !== 0 || !event.isPrimary) return;
    startDrag(event);
    // By default, the browser would then focus the topmost element, which may belong to another shape.
    if (drag) event.preventDefault();
  },
  onpointermove(event) {
    if (!event.isPrimary) return;
    cursor = getPointerPosition(event);
    if (drag) {
      const offset = cursor.map((coordinate, axis) => coordinate - drag.startPosition[axis]);
      drag.points = translatePoints(drag.startPoints, drag.cornerIndex, offset);
    }
    if (drag || isSketching()) renderPage();
  },
  onpointerup: finishDrag,
  onpointercancel() {
    drag = null;
  },
  onkeydown(event) {
    if (!isSketching()) return;
    if (ARROW_KEY_VECTORS[event.key]) [cursor] = translatePoints([cursor], 0, getKeyOffset(event));
    else if (event.key === " ") addSketchCorner(cursor);
    else if (event.key === "Enter") finishSketch();
    else if (event.key === "Escape") setSketch(null);
    else return;
    event.preventDefault();
    renderPage();
  },
};

// Renders an arrow from the centroid of `points` along [dx, dy], with optional `text` at its tip. Units are pixels.
function renderArrow(points, [dx, dy], text) {
  const [x, y] = [0, 1].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
  const angle = Math.atan2(dy, dx);
  return [
    h("path", { class: "arrow", d: "M0 -3h14v-6l14 9l-14 9v-6h-14z", transform: `translate(${x} ${y}) rotate(${angle * 180 / Math.PI})` }),
    text && h("text", { x: x + 42 * Math.cos(angle), y: y + 42 * Math.sin(angle) + 5, "text-anchor": "middle" }, text),
  ];
}

// Renders `title` beside the topmost of `points`, in pixels, and to its left if that is near the right edge.
function renderShapeTitle(points, title, stageWidth) {
  const [x, y] = points.reduce((topPoint, point) => point[1] < topPoint[1] ? point : topPoint);
  const isNearRightEdge = x > stageWidth * 0.7;
  return h("text", { x: x + (isNearRightEdge ? -10 : 10), y: Math.max(y - 8, 18), "text-anchor": isNearRightEdge ? "end" : "start" }, title);
}

function convertToPixels(point) {
  return getStageSize().map((size, axis) => point[axis] * size);
}

function renderHandle(point, properties) {
  const [cx, cy] = convertToPixels(point);
  return h("circle", { class: "handle", cx, cy, r: 6, ...properties });
}

// Renders a handle that adds a corner on each edge of `shape` that is long enough.
function renderMidpoints(shape) {
  return shape.points.map((_, index) => {
    const edge = getEdge(shape.points, index);
    const properties = { key: `midpoint ${index}`, class: "handle midpoint", r: 4, ...getPartProperties(shape, "midpoint", index) };
    return getDistancePx(...edge) >= MIN_SPLIT_EDGE_PX && renderHandle(getMidpoint(edge), properties);
  });
}

// Renders `shape`, which is an element of `getShapes`.
function renderShape(shape) {
  const isDragged = drag?.shape.id === shape.id;
  const isLine = shape.group === "lines";
  const points = isDragged ? drag.points : shape.points;
  const pixels = points.map(convertToPixels);
  return h("g", { class: shape.group, key: shape.id },
    isLine && h("polyline", { class: "shape", points: pixels.join(" ") }),
    h("polygon", { class: isLine ? "hit-area" : "shape", points: pixels.join(" "), ...getPartProperties(shape, isLine ? "line" : "area") }),
    points.map((point, index) => renderHandle(point, getPartProperties(shape, "corner", index))),
    !isDragged && canAddCorner(shape) && renderMidpoints(shape),
    renderShapeTitle(pixels, shape.title, getStageSize()[0]),
    isLine && renderLineArrow(pixels),
    shape.group === "zones" && shape.allowed && renderArrow(pixels, convertToPixels(shape.allowed)));
}

const renderLineArrow = ([start, end]) => renderArrow([start, end], [start[1] - end[1], end[0] - start[0]], "in");

function renderSketch() {
  const pixels = sketch.points.map(convertToPixels);
  const [cursorX, cursorY] = convertToPixels(cursor);
  return h("g", { class: sketch.group, key: "sketch" },
    h("polyline", { class: "shape", points: pixels.join(" ") }),
    sketch.points.map((point) => renderHandle(point)),
    hasBothLineEnds() ? renderLineArrow(pixels) : h("path", { class: "cursor", d: `M${cursorX - 10} ${cursorY}h20m-10 -10v20` }));
}

function renderStage(camera) {
  const properties = {
    id: "stage",
    class: isSketching() ? "sketching" : null,
    tabindex: 0,
    role: "application",
    "aria-label": "The camera's image",
    "aria-describedby": "keyboard-help",
    ...STAGE_HANDLERS,
  };
  const updateAspectRatio = ({ target }) => target.parentNode.style.setProperty("--aspect", target.naturalWidth / target.naturalHeight);
  return h("div", properties,
    h("img", { src: preview.image_uri, alt: "", onload: updateAspectRatio }),
    h("svg", {}, h("g", { transform: `translate(${convertToPixels(getViewShift())})` },
      getShapes(camera).toReversed().map(renderShape),
      isSketching() && renderSketch())),
    preview.is_stale && h("p", { class: "stale" }, "Not live"));
}
