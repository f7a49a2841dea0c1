"use strict";
// Cards of the background jobs: building the detector, and fitting a camera.
let detectorSource = "";
const camerasToDiscardFootage = new Set();

const renderProgressBar = (job, label) => job?.state === "running" && h("progress", { max: 100, value: job.percent, "aria-label": label });

function renderJobMessage(job, id) {
  const classNames = { running: "hint", done: "passed", failed: "failed" };
  return h("p", { id, role: "status", class: `job-message ${classNames[job.state]}` }, job.message);
}

function renderDetectorCard() {
  const { detector_job: job, detector } = site;
  const isRunning = job?.state === "running";
  const buildDetector = () => sendEdit({ endpoint: "detector", source: detectorSource.trim() });
  return renderCard("detector", renderStepTitle(3, detector && hasCheckPassed("detector"), "Build the detector"),
    renderHint("The detector distinguishes people, vehicles and animals from leaves and shadows, so that a camera is useful on its first day."),
    renderProgressBar(job, "Building the detector"),
    job && job.state !== "done" && renderJobMessage(job, "job"),
    detector && !isRunning && renderCheck({ name: "detector", title: "Detector", settings: [detector, job] }),
    !detector && !isRunning && h("div", { class: "row" },
      renderButton("Build it", buildDetector, { id: "build-detector", class: "primary" }),
      h("span", { class: "hint" }, "It downloads a pretrained model, once.")),
    !isRunning && h("details", {}, h("summary", {}, "More"),
      renderField("Build it from another source",
        h("input", { id: "source", value: detectorSource, autocomplete: "off", oninput: ({ target }) => { detectorSource = target.value; } }),
        "A Hugging Face name, or the path of a directory or an ONNX file."),
      detector && renderButton("Build it again", buildDetector),
      renderField("Or use an existing one",
        renderInput({ path: ["detector"], title: "the detector's directory" }, { id: "detector-directory" }),
        "Its directory, relative to the site file.")));
}

function renderFitCard(camera) {
  const { id } = camera;
  const job = site.fits[id];
  const isSaved = id in site.fits;

  function setDiscardFootage(shouldDiscard) {
    if (shouldDiscard) camerasToDiscardFootage.add(id);
    else camerasToDiscardFootage.delete(id);
  }

  function startFit() {
    const shouldDiscard = camerasToDiscardFootage.has(id);
    setDiscardFootage(false);
    sendEdit({ endpoint: "fit", camera_id: id, should_discard_footage: shouldDiscard });
  }

  return renderCard("fit", "Fit this camera",
    renderHint("It records for some minutes, and then fits a model on this and the earlier recordings, with your verdicts from History. ",
      "Fit once by day and once by night, while people come and go as usual."),
    renderProgressBar(job, "Fitting the camera"),
    job && renderJobMessage(job, "fit-status"),
    job?.state === "running" ? renderButton("Cancel", () => sendEdit({ endpoint: "cancel-fit", camera_id: id }), { id: "cancel-fit" }) : [
      renderCheckbox("The camera was moved, and I have checked its zones and masks: discard the earlier recordings", camerasToDiscardFootage.has(id), setDiscardFootage, { id: "discard-footage" }),
      h("div", { class: "row" },
        renderButton("Fit", startFit, { id: "start-fit", class: "primary", disabled: !isSaved }),
        !isSaved && h("span", { class: "hint" }, "Save first.")),
    ]);
}
