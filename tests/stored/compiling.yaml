# `stillwatch check --offline` compiles every kernel for this site, and connects to nothing.
device: compiling
mqtt:
  url: mqtt://localhost
cameras:
  square: {source: rpicam, model: 1/model}
