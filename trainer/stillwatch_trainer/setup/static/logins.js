"use strict";
// Login forms for the broker and the cameras.
const CAMERA_FORM_TEXTS = {
  addressExample: "rtsp://192.168.1.20/sub",
  addressHelp: "The camera's manual gives it. Use its smaller stream. For a camera on the device itself, write rpicam or /dev/video0.",
  submitTitle: "Connect",
};

// `login` is the server's serialised login, or null for a new one. `onAccepted` is called with the submitted values.
function renderLoginForm({ path, title, login, texts, buildEdit, onAccepted }) {
  const value = { name: "", address: login?.address ?? "", username: login?.username ?? "", password: "" };
  const form = bindInput({ path: [...path, "login"], title, value, buildEdit, isForm: true });
  const renderFormInput = (name, properties) => h("input", {
    name, value: form.value[name], autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...properties,
    oninput: ({ target }) => form.update({ ...form.value, [name]: target.value }),
  });

  async function submitForm(event) {
    event.preventDefault();
    const formElement = event.target.closest("form");
    if (!form.isEdited) form.update(form.value);
    if (await form.submit()) onAccepted?.(form.value);
    else formElement.querySelector(".actions").scrollIntoView({ block: "nearest" });
  }

  const passwordProperties = { type: "password", autocomplete: "new-password", placeholder: login?.has_password ? "unchanged" : "" };
  return h("form", { onsubmit: submitForm },
    texts.nameHelp && renderField("Name", renderFormInput("name", { required: true, placeholder: "yard" }), texts.nameHelp),
    renderField("Address", renderFormInput("address", { required: true, placeholder: texts.addressExample }), texts.addressHelp),
    h("div", { class: "pair" },
      renderField("Username", renderFormInput("username")),
      renderField("Password", renderFormInput("password", passwordProperties))),
    login?.has_inline_secret && !form.isEdited && h("div", { class: "row", key: "secret" },
      renderWarning("The site file holds this address with its secret parts."),
      renderButton("Move them to a private file", submitForm)),
    h("div", { class: "row actions", key: "actions" },
      h("button", { key: "submit", class: form.isEdited || !login ? "submit primary" : "submit" }, texts.submitTitle),
      form.isEdited && renderButton("Cancel", form.discard),
      form.error && h("span", { class: "input-error", role: "alert" }, form.error)));
}

const getLoginFields = ({ address, username, password }) => ({ address, username, password });
