"use strict";
// A camera's tab, and the card with its connection and its other settings.
const ROTATION_TITLES = { 0: "None", 90: "90° clockwise", 180: "180°", 270: "90° anticlockwise" };

const findCamera = (id) => findNode(site, ["cameras", id]);

function renderCameraTab(camera) {
  return h("div", { class: "split", key: camera.id },
    h("div", { id: "preview" }, preview.image_uri ? renderStage(camera) : renderPlaceholder(), renderToolbar()),
    h("div", {},
      renderShapesCard(camera),
      renderDetectionsCard(camera),
      renderAlertsCard(camera),
      site.fits && renderFitCard(camera),
      renderConnectionCard(camera)));
}

function renderConnectionCard(camera) {
  const { id, name } = camera;
  const path = ["cameras", id];
  const setSetting = (key, value, defaultValue) => setValue([...path, key], value, defaultValue);
  const renderSettingField = ({ label, key, defaultValue, helpText }, properties) => renderField(label,
    renderInput({ path: [...path, key], title: `the ${label.toLowerCase()} of ${name}`, defaultValue }, properties), helpText);
  const setCertificateVerification = (shouldVerify) =>
    sendChanges(createChange([...path, "ca_file"], null), createChange([...path, "verify_certificate"], shouldVerify, true));
  const connectionSettings = ["address", "username", "secret_filenames", "ca_file", "verify_certificate", "rotate", "model"].map((key) => camera[key]);
  return renderCard("connection", "The camera",
    renderLoginForm({
      path, title: name, login: camera, texts: CAMERA_FORM_TEXTS, buildEdit: (values) => ({ camera_id: id, login: getLoginFields(values) }),
    }),
    camera.is_attached
      ? renderHint("It is checked when the device starts to use it.")
      : renderCheck({ name: "camera", camera, title: "Image", settings: connectionSettings }),
    renderField("Rotation",
      renderSelect(camera.rotate, ROTATION_TITLES, (degrees) => setSetting("rotate", Number(degrees), 0), { id: "rotate" }),
      "People must be upright in the image to be detected."),
    camera.uses_tls && [
      renderCheckbox("Verify the camera's certificate", camera.verify_certificate, setCertificateVerification, { id: "verify-certificate" }),
      camera.verify_certificate && renderSettingField(
        { label: "Certificate file", key: "ca_file", helpText: "For a self-signed camera: its certificate, as PEM." },
        { id: "camera-ca-file", placeholder: "the system's" }),
    ],
    h("details", {}, h("summary", {}, "More"),
      renderField("Name", renderNameInput(path, { id: "rename" }), "Home Assistant treats a new name as a new camera."),
      renderSettingField(
        { label: "Model directory", key: "model", helpText: "A model is fitted on footage of this camera." },
        { id: "model", placeholder: "none yet" }),
      camera.model && renderCheck({ name: "model", camera, title: "Model", settings: [camera.model, site.fits?.[id]?.state] }),
      renderSettingField(
        { label: "Sensitivity", key: "sensitivity", defaultValue: 1, helpText: "From 0.5 to 2. A higher value misses fewer events, and raises more false alerts." },
        { id: "sensitivity", type: "number", min: 0.5, max: 2, step: 0.1 }),
      renderCheckbox("Follow each alert with a short animation", camera.animation, (isChecked) => setSetting("animation", isChecked, true), { id: "animation" }),
      renderCheckbox("Keep a clip of each alert in the device's clips directory", camera.clips, (isChecked) => setSetting("clips", isChecked, false), { id: "clips" }),
      h("div", { class: "row" }, renderButton("Remove this camera", () => setValue(path, null), { id: "remove" }))));
}
