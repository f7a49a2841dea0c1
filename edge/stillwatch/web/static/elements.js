"use strict";
const getElement = (id) => document.getElementById(id);
const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
// The `constants` that the server passed to the page's template.
const CONSTANTS = JSON.parse(getElement("constants").textContent);

// A minimal virtual DOM. `h` (hyperscript) creates virtual nodes, and `patchChildren` updates the DOM in place to match,
// which preserves focus, open sections and partial input across renders. Strings always become text nodes.
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

const h = (tag, properties = {}, ...children) => ({ tag, properties, children });

// A DOM node is reused only for a virtual node with the same reconciliation key.
const getReconciliationKey = (vnode) => vnode.tag ? `${vnode.tag} ${vnode.properties.key ?? vnode.properties.id ?? ""}` : "text";

// Updates the child nodes of `parent` to match `children`, a nested array whose falsy entries are omitted.
function patchChildren(parent, children) {
  const vnodes = children.flat(Infinity).filter(Boolean);
  const unusedNodesByKey = Map.groupBy(parent.childNodes, (node) => node.reconciliationKey);
  const nodes = vnodes.map((vnode) => {
    const reconciliationKey = getReconciliationKey(vnode);
    return unusedNodesByKey.get(reconciliationKey)?.shift() ?? Object.assign(createNode(parent, vnode), { reconciliationKey });
  });
  for (const node of [...unusedNodesByKey.values()].flat()) node.remove();
  nodes.forEach((node, index) => {
    const vnode = vnodes[index];
    moveNode(parent, node, index);
    if (vnode.tag) {
      patchChildren(node, vnode.children);
      patchProperties(node, vnode.properties);
    } else if (node.data !== vnode) {
      node.data = vnode;
    }
  });
}

function createNode(parent, { tag }) {
  if (!tag) return new Text();
  const isSvg = tag === "svg" || parent.namespaceURI === SVG_NAMESPACE;
  return isSvg ? document.createElementNS(SVG_NAMESPACE, tag) : document.createElement(tag);
}

// Makes `node` the child of `parent` at `index`. Moving a node blurs it, so a focused node's siblings are moved instead.
function moveNode(parent, node, index) {
  while (parent.childNodes[index] !== node) {
    if (node.contains(document.activeElement)) parent.append(parent.childNodes[index]);
    else parent.insertBefore(node, parent.childNodes[index]);
  }
}

// Applies `properties` to `element`, and clears any that an earlier render set and this one omits.
function patchProperties(element, { key, ...properties }) {
  for (const name of element.propertyNames ?? []) if (!(name in properties)) properties[name] = null;
  element.propertyNames = Object.keys(properties);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on") || name === "checked") element[name] = value;
    else if (name === "value" && element.matches("input, select")) patchValue(element, String(value ?? ""));
    else if (value === null || value === undefined || (value === false && !name.startsWith("aria-"))) element.removeAttribute(name);
    else if (element.getAttribute(name) !== String(value)) element.setAttribute(name, value);
  }
}

// A focused control can hold input that it has not reported yet, such as the highlighted option of an open menu.
// It is overwritten only if `value` differs from the value that it last reported or received.
function patchValue(control, value) {
  const isUnchanged = control === document.activeElement && control.knownValue === value;
  if (!isUnchanged && control.value !== value) control.value = value;
  control.knownValue = value;
}

for (const type of ["input", "change"]) {
  document.addEventListener(type, ({ target }) => { target.knownValue = target.value; }, true);
}

// If the first click of a double click removes its target, the second would activate whichever control replaced it.
let previousClickTarget = null;
document.addEventListener("click", (event) => {
  if (event.detail > 1 && previousClickTarget?.isConnected === false) {
    event.preventDefault();
    event.stopPropagation();
  } else {
    previousClickTarget = event.target;
  }
}, true);

// Calls `updateDom`. If that removes the focused element, its nearest remaining ancestor receives the focus.
function preserveFocus(updateDom) {
  const ancestors = [];
  for (let element = document.activeElement; element && element !== document.body; element = element.parentElement) {
    ancestors.push(element);
  }
  updateDom();
  if (!ancestors.length || ancestors[0].isConnected) return;
  const ancestor = ancestors.find((element) => element.isConnected && element instanceof HTMLElement);
  if (!ancestor.hasAttribute("tabindex")) ancestor.tabIndex = -1;
  ancestor.focus({ preventScroll: true });
}

const renderHint = (...children) => h("p", { class: "hint" }, children);
const renderButton = (text, onclick, properties) => h("button", { type: "button", onclick, ...properties }, text);
const renderCard = (id, title, ...children) => h("section", { class: "card", id }, h("h2", {}, title), children);
const renderField = (label, control, helpText) =>
  h("label", { class: "field", key: label }, h("span", {}, label), control, helpText && h("span", { class: "hint" }, helpText));
const renderCheckbox = (label, isChecked, onChange, properties) =>
  h("label", { class: "checkbox" },
    h("input", { type: "checkbox", checked: isChecked, onchange: ({ target }) => onChange(target.checked), ...properties }),
    label);
// `options` maps each option's value to its text.
const renderSelect = (value, options, onChange, properties) =>
  h("select", { value, onchange: ({ target }) => onChange(target.value), ...properties },
    Object.entries(options).map(([optionValue, text]) => h("option", { key: optionValue, value: optionValue }, text)));

// Returns a copy of `items` with `item` appended if `isIncluded`, and otherwise removed.
const toggleItem = (items, item, isIncluded) => isIncluded ? [...items, item] : items.filter((other) => other !== item);
const capitalise = (text) => text[0].toUpperCase() + text.slice(1);
