"use strict";
// Typed input. A control shows its draft, which no render overwrites, until the server accepts it or the user cancels it.
// A rejected draft stays in its control, with the error, and prevents saving.

// Drafts by joined path. Each is the options of `bindInput`, with the typed `value`, any `error` and any pending `request`.
const inputDrafts = new Map();

// Returns the state and actions of the control that edits `value`, which is at `path` in `site`.
// `buildEdit(value)` returns the edit that submits a typed value. A form, with `isForm`, is never submitted implicitly.
function bindInput(options) {
  const key = options.path.join("/");
  const draft = inputDrafts.get(key);
  return {
    key,
    value: draft ? draft.value : options.value,
    error: draft?.error,
    isEdited: Boolean(draft),
    update(value) {
      inputDrafts.set(key, { ...options, value });
      renderPage();
    },
    submit: () => submitDraft(key),
    discard() {
      inputDrafts.delete(key);
      renderPage();
    },
  };
}

// Sends the draft at `key`, if there is one that is not already being sent. Resolves to true if it was accepted.
function submitDraft(key) {
  const draft = inputDrafts.get(key);
  if (!draft) return Promise.resolve(false);

  function handleResponse(error) {
    Object.assign(draft, { error, request: null });
    if (!error && inputDrafts.get(key) === draft) inputDrafts.delete(key);
    renderPage();
    return !error;
  }

  draft.request ??= queueEdit(draft.buildEdit(draft.value)).then(handleResponse);
  return draft.request;
}

// Submits every draft except those of forms, and resolves when the server has responded to each pending draft.
function submitFieldDrafts() {
  return Promise.all([...inputDrafts].map(([key, draft]) => draft.isForm ? draft.request : submitDraft(key)));
}

// Discards the drafts whose camera or shape no longer exists.
function discardOrphanedDrafts() {
  for (const [key, { path }] of inputDrafts) {
    const ownerPath = path.slice(0, path.findLastIndex((step) => step.startsWith("#")) + 1);
    if (!findNode(site, ownerPath)) inputDrafts.delete(key);
  }
}

const getRejectedDraftKeys = () => [...inputDrafts.keys()].filter((key) => inputDrafts.get(key).error);

function discardRejectedDrafts() {
  for (const key of getRejectedDraftKeys()) inputDrafts.delete(key);
  showError("");
}

// Returns the properties with which a control submits `input` on Enter or on blur, and discards it on Escape.
// It is not submitted while the focus moves to an element for which `isSameEdit` returns true.
function getSubmitProperties(input, isSameEdit = () => false) {
  return {
    "aria-invalid": Boolean(input.error),
    onblur({ relatedTarget }) {
      // A render that removes the control also blurs it, and must finish before the next render begins.
      if (!input.error && !isSameEdit(relatedTarget)) queueMicrotask(input.submit);
    },
    onkeydown({ key, isComposing }) {
      if (key === "Enter" && !isComposing) input.submit();
      else if (key === "Escape") input.discard();
    },
  };
}

const renderWarning = (message) => h("p", { class: "maybe" }, message);
const renderInputError = (input) => input.error && h("span", { class: "input-error", key: "error", role: "alert" },
  input.error, " ", renderButton("Cancel", input.discard, { class: "link" }));

// Renders a text or number field. `buildChanges(text)` returns the changes that store the trimmed text.
// By default, it is stored at `path`, and an empty field restores the default.
function renderInput({ path, title, value = findNode(site, path), defaultValue, buildChanges }, properties = {}) {
  const parseText = (text) => properties.type === "number" ? Number(text) : text;
  buildChanges ??= (text) => [createChange(path, text ? parseText(text) : null, defaultValue)];
  const input = bindInput({ path, title, value, buildEdit: (text) => ({ changes: buildChanges(text.trim()) }) });
  return [
    h("input", {
      key: path.join("/"), value: input.value, autocomplete: "off", oninput: ({ target }) => input.update(target.value),
      ...getSubmitProperties(input), ...properties,
    }),
    renderInputError(input),
  ];
}

// Renders the field that renames the camera or shape at `path`.
function renderNameInput(path, properties) {
  const { name } = findNode(site, path);
  const buildChanges = (text) => [{ path, name: text.normalize() }];
  return renderInput({ path: [...path, "name"], title: `the name of ${name}`, buildChanges }, properties);
}
