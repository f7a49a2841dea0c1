# The Home Assistant app. The Supervisor builds an app with the directory of this file as the context, and the
# Dockerfile needs the source, so the app is the root of the repository.
name: stillwatch
version: "0.2.0"
slug: stillwatch
description: Watches fixed cameras, and alerts on people, vehicles, falls and the zones that you draw
arch:
  - aarch64
  - amd64
services:
  - mqtt:need
ingress: true
panel_icon: mdi:cctv
# Seconds between SIGTERM and SIGKILL, in which open events end and reach the broker.
timeout: 20
# Downloads, recordings for fits, and the history's snapshots and clips.
backup_exclude:
  - .cache
  - footage
  - history/*/media
