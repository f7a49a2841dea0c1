"use strict";
// The Device tab and the tab for adding a camera.
const BROKER_FORM_TEXTS = {
  addressExample: "homeassistant.local",
  addressHelp: "Begin it with mqtts:// if the broker uses TLS.",
  submitTitle: "Connect",
};

const quoteShellArgument = (text) => /^[\w./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;

function renderStepTitle(stepNumber, isDone, title) {
  const properties = { class: isDone ? "step done" : "step", "aria-label": isDone ? "Done" : null };
  return [h("span", properties, isDone ? "✓" : String(stepNumber)), title];
}

function renderDeviceTab() {
  return h("div", { class: "columns", key: "device" },
    h("div", {}, renderNameCard(), renderBrokerCard()),
    h("div", {}, renderDetectorCard(), renderCamerasCard(), renderSaveCard()));
}

function renderNameCard() {
  // A new site is assigned the browser's time zone, since that of a board or a container is usually UTC.
  const buildChanges = (name) => [createChange(["device"], name || null), ...site.device ? [] : getTimezoneChanges()];
  return renderCard("device-name", renderStepTitle(1, site.device, "Name the device"),
    renderField("Name",
      renderInput({ path: ["device"], title: "the device's name", buildChanges }, { id: "device", placeholder: "porch" }),
      "The computer that will watch. Home Assistant shows this name, and treats a new name as a new device."),
    renderField("Time zone",
      renderInput({ path: ["timezone"], title: "the time zone" }, { id: "timezone", list: "timezones", placeholder: LOCAL_TIMEZONE }),
      "Schedules, daily counts and the times on images use it."),
    site.is_applied_on_save && renderField("Address of this app",
      renderInput({ path: ["web", "url"], title: "the address of this app" }, { id: "web-url", placeholder: location.origin }),
      "Alerts link to their entry at this address."));
}

function renderBrokerCard() {
  const { mqtt } = site;
  const buildEdit = (values) => ({ login: getLoginFields(values) });
  return renderCard("broker", renderStepTitle(2, mqtt && hasCheckPassed("broker"), "Connect to the broker"),
    renderHint("Alerts reach your phone through an MQTT broker. In Home Assistant, that is the Mosquitto add-on."),
    renderLoginForm({ path: ["mqtt"], title: "the broker", login: mqtt, texts: BROKER_FORM_TEXTS, buildEdit }),
    mqtt && [
      renderCheck({ name: "broker", title: "Broker", settings: [site.device, mqtt] }),
      h("details", {}, h("summary", {}, "More"),
        renderCheckbox("Let Home Assistant arm and disarm the cameras", mqtt.commands,
          (isChecked) => setValue(["mqtt", "commands"], isChecked, false)),
        mqtt.address.startsWith("mqtts:") && renderField("Certificate authority (ca_file)",
          renderInput({ path: ["mqtt", "ca_file"], title: "the broker's certificate authority" }),
          "If you issued the broker's certificate yourself, enter the path of your authority's PEM file."),
        renderCheckbox("The broker supports only MQTT 3.1.1", mqtt.protocol !== "5",
          (isChecked) => setValue(["mqtt", "protocol"], isChecked ? "3.1.1" : "5", "5"))),
    ]);
}

function renderCamerasCard() {
  return renderCard("cameras", renderStepTitle(4, site.cameras.length, "Add cameras, and draw their zones"),
    h("div", { class: "row" },
      site.cameras.map(({ id, name }) => renderButton(name, () => selectTab(id), { key: id })),
      renderButton("Add a camera", () => selectTab(NEW_CAMERA_TAB), { id: "add-camera", class: site.cameras.length ? null : "primary" })));
}

function renderSaveCard() {
  if (site.is_applied_on_save) {
    const isSaved = !site.missing_keys.length && !hasUnsavedChanges();
    return renderCard("deploy", renderStepTitle(5, isSaved, "Save"), renderHint("The cameras use your settings as soon as you save them."));
  }
  return renderCard("deploy", renderStepTitle(5, false, "Save, and send it to the device"),
    renderHint("Saving changes the site file on this computer. Then run this in a terminal, with your device's login:"),
    h("p", {}, h("code", {}, `make deploy HOST=pi@porch SITE=${quoteShellArgument(site.path)}`)));
}

function renderNewCameraTab() {
  const getName = (values) => values.name.trim().normalize();
  return h("div", { class: "columns", key: "new" }, renderCard("new-camera", "Add a camera", renderLoginForm({
    path: [NEW_CAMERA_TAB],
    title: "the new camera",
    login: null,
    texts: { ...CAMERA_FORM_TEXTS, nameHelp: "Alerts will show it.", submitTitle: "Add the camera" },
    buildEdit: (values) => ({ login: { camera: getName(values), ...getLoginFields(values) }, is_new_camera: true }),
    onAccepted(values) {
      if (selectedTab === NEW_CAMERA_TAB) selectTab(confirmedSite.cameras.find(({ name }) => name === getName(values)).id);
    },
  })));
}
