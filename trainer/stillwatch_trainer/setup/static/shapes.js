"use strict";
// The drawing toolbar below the preview, and the list of a camera's shapes.
const SHAPE_DESCRIPTIONS = {
  zones: "A zone is entered when someone's feet are in it, so draw it on the ground.",
  lines: "A line counts those whose feet cross it. Its arrow points in the direction that counts as “in”.",
  ignore: "Nothing in an ignored area is detected. Use it for a tree, a road or a screen.",
  privacy: "A privacy mask is blacked out in every image that stillwatch sends. What happens behind it can still alert.",
};
const LINE_DIRECTION_OPTIONS = { "": "Either direction is allowed", in: "Only “in” is allowed", out: "Only “out” is allowed" };

function renderSketchActions() {
  if (hasBothLineEnds()) {
    return [
      h("b", {}, "What should this line do?"),
      renderButton("Only count", () => finishSketch({ mode: "silent" }), { id: "count-line", class: "primary" }),
      renderButton("Count and alert", () => finishSketch({ mode: "alert" }), { id: "alert-line", class: "primary" }),
    ];
  }
  if (sketch.group === "lines") return h("b", {}, "Choose its two ends.");
  return [h("b", {}, "Choose each corner."), renderButton("Finish", () => finishSketch(), { id: "finish", class: "primary" })];
}

function renderToolbar() {
  if (!isSketching()) {
    return h("div", { id: "tools", class: "row" }, Object.entries(SHAPE_NOUNS).map(([group, noun]) =>
      renderButton(`+ ${capitalise(noun)}`, () => startSketch(group),
        { class: group, "data-group": group, title: SHAPE_DESCRIPTIONS[group], disabled: !preview.image_uri })));
  }
  return h("div", { id: "sketch-toolbar", class: "notice" },
    h("div", { class: "row" }, renderSketchActions(), renderButton("Discard", () => setSketch(null), { id: "discard" })),
    h("p", {}, SHAPE_DESCRIPTIONS[sketch.group]),
    h("p", { id: "keyboard-help", class: "hint keyboard-help" }, "By keyboard: arrows move, Space sets a corner, Enter finishes and Escape discards."));
}

// Returns the option value for `shape.allowed`. For a zone, that is a heading's name, or "custom" for any other vector.
function getDirectionOption(shape) {
  if (!shape.allowed) return "";
  if (shape.group === "lines") return shape.allowed;
  return Object.keys(CONSTANTS.headings).find((heading) => String(CONSTANTS.headings[heading]) === String(shape.allowed)) ?? "custom";
}

function getZoneDirectionOptions(selectedOption) {
  const options = { "": "Any direction is allowed" };
  for (const heading of Object.keys(CONSTANTS.headings)) options[heading] = `Only going ${heading} is allowed`;
  if (selectedOption === "custom") options.custom = "Only along its arrow";
  return options;
}

function renderDirectionSelect(shape) {
  const isLine = shape.group === "lines";
  const selectedOption = getDirectionOption(shape);
  const options = isLine ? LINE_DIRECTION_OPTIONS : getZoneDirectionOptions(selectedOption);
  const setDirection = (option) =>
    sendChanges({ path: [...shape.path, "allowed"], value: option || null, shownValue: CONSTANTS.headings[option] });
  return renderSelect(selectedOption, options, setDirection, { class: "direction", "aria-label": `Allowed direction for ${shape.title}` });
}

function renderShapeRow(shape) {
  const isNamed = isNamedGroup(shape.group);
  const isLine = shape.group === "lines";
  return h("li", { class: shape.group, key: shape.id, "data-shape": shape.id },
    h("div", { class: "row title", key: "title" },
      isNamed ? renderNameInput(shape.path, { class: "name", "aria-label": `Name of this ${SHAPE_NOUNS[shape.group]}` }) : h("b", {}, capitalise(shape.title)),
      renderButton("Delete", () => removeShape(shape), { class: "delete", "aria-label": `Delete ${shape.title}` })),
    isNamed ? renderShapeRules(shape) : renderHint(SHAPE_DESCRIPTIONS[shape.group]),
    h("div", { class: "row", key: "geometry" },
      isNamed && renderDirectionSelect(shape),
      isLine && renderButton("Reverse the arrow", () => setShapePoints(shape, shape.points.toReversed()), { class: "link reverse" }),
      canAddCorner(shape) && renderButton("Add a corner", () => addCorner(shape), { class: "link add-corner" })),
    shape.allowed && renderHint(
      isLine ? "“In” is the direction of the arrow." : "Directions are as the image shows them.",
      " Going against it raises “Someone goes the wrong way”."));
}

function renderShapesCard(camera) {
  const shapes = getShapes(camera);
  return renderCard("shapes", "Zones, lines and masks", shapes.length ? [
    h("ul", { class: "unstyled-list" }, shapes.map(renderShapeRow)),
    renderHint("Drag a shape or a corner to move it, or the dot on an edge to add a corner.",
      h("span", { class: "keyboard-help" }, " By keyboard: Tab selects one, arrows move it, finely with Shift, and Delete removes it.")),
  ] : Object.values(SHAPE_DESCRIPTIONS).map((description) => renderHint(description)));
}
