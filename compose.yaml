name: stillwatch

services:
  stillwatch:
    build: .
    restart: unless-stopped
    init: true
    ports:
      - "8099:8099"
    volumes:
      - data:/data
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true
    # Open events end and reach the broker in this time.
    stop_grace_period: 20s

volumes:
  data:
