# The shop on the corner.   Ask before changing the schedule!
device:   shop      # as in Home Assistant
timezone: "Europe/Paris"
detector: models/detector
history: {days: 7, quota_mb: 500}
web: {listen: "0.0.0.0:8099", password_file: secrets/web}

x-street: &street
    transport: tcp
    username: 'viewer'

MQTT:
    url: mqtts://broker.lan:8883
    username: shop
    password_file: secrets/mqtt   # never the password itself
    ca_file: ca.pem
    cert_file: client.pem
    key_file: client.key
    protocol: 5
    commands: yes
    discovery: true
    discovery_prefix: homeassistant

cameras:
    # Above the till.
    floor:
        <<: *street
        source: "rtsps://camera.lan/sub"
        ca_file: floor.pem
        verify_certificate: true
        password_file: secrets/floor
        parameters_file: secrets/floor-parameters
        model: models/floor
        sensitivity: 1.20
        ignore: [[[0,0],[0.4,0],[0.4,0.1]]]   # the television
        privacy:
        -   [[0.9, 0.0], [1.0, 0.0], [1.0, 0.3]]  # the neighbour's window
        Zones:
            # Staff only.
            till:
                points:
                    - [0.10, 0.50]   # by the door
                    - [0.40, 0.50]
                    - [0.40, 0.90]
                allowed: Left
            no: {points: [[0.5, 0.5], [0.7, 0.5], [0.7, 0.9]]}
        lines:
            door: {points: [[0.6, 0.4], [0.6, 0.9]], allowed: in}
        schedule:
            - {days: mon-fri, hours: 18:00-08:00}   # closed
            - days: [sat, sun]
        kinds:
            loitering:
                enabled: true
                alert: true
                zones: [till, no]   # not the aisle
                labels: [person, animal]
                sensitivity: 1
                cooldown_s: 120
                after_s: 45
            zone_entered: {zones: [till]}
            object_left: {schedule: always}

    back:
        source: rpicam
        size: [640, 480]
        sensor_mode: [1640, 1232]
        upside_down: true
        rotate: 90
        animation: false
        clips: {quota_mb: 500, before_s: 5, after_s: 10}
# The end.
