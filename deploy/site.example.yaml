# Every key is in docs/site.md. Paths start at this file.
device: porch
# Made by: stillwatch-trainer detector --out models/detector
detector: models/detector
mqtt:
  url: mqtt://broker.lan:1883
  username: porch
  password_file: secrets/mqtt
cameras:
  yard:
    source: rtsp://camera.lan/sub
    username: viewer
    password_file: secrets/yard
    # Leave this out until the model is fitted.
    model: models/yard
