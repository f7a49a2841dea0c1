device: porch
mqtt:
  url: mqtts://broker.lan:8883
  username: porch
  password_file: secrets/mqtt
cameras:
  yard:
    source: rtsp://camera.lan/sub
    model: models/yard
    ignore: [[[0, 0], [0.4, 0], [0.4, 0.1], [0, 0.1]]]
    zones:
      gate: {points: [[0.1, 0.5], [0.4, 0.5], [0.4, 0.9], [0.1, 0.9]]}
    lines:
      door: {points: [[0.6, 0.4], [0.6, 0.9]], allowed: in}
    kinds:
      loitering: {after_s: 60, zones: [gate]}
      people_meet: {enabled: false}
