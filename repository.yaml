# Makes this repository an app repository for Home Assistant. Its one app is in config.yaml.
name: stillwatch
