blueprint:
  name: stillwatch notifications
  description: >-
    Sends each alert to your phones, with its snapshot and buttons that mark it as false or right. Also tells you when a
    camera has stopped watching.
  domain: automation
  homeassistant:
    min_version: 2026.12.0
  input:
    alert_entities:
      name: Alerts
      description: The Alert entity of each camera.
      selector:
        entity:
          multiple: true
          filter: {integration: mqtt, domain: event}
    problem_entities:
      name: Problems
      description: The Problem entity of each camera.
      selector:
        entity:
          multiple: true
          filter: {integration: mqtt, domain: binary_sensor, device_class: problem}
    phones:
      name: Phones
      selector:
        device:
          multiple: true
          filter: {integration: mobile_app}
    problem_delay:
      name: Problem delay
      description: How long a camera must have a problem, or be offline, before you are told.
      default: {minutes: 5}
      selector:
        duration:
    media_directory:
      name: Media directory
      description: The path of the media directory named `local`. Change it only if you have set `media_dirs`.
      default: /media
      selector:
        text:

mode: parallel
max: 100

variables:
  phones: !input phones
  problem_entities: !input problem_entities
  media_directory: !input media_directory

triggers:
  - id: alert
    trigger: state
    entity_id: !input alert_entities
    not_from: unavailable
    not_to: [unavailable, unknown]
  - id: verdict
    trigger: event
    event_type: mobile_app_notification_action
  # With `from` and no `to`, the delay continues while a restarting device alternates between on and unavailable.
  - id: problem
    trigger: state
    entity_id: !input problem_entities
    from: "off"
    for: !input problem_delay
  # A restart or a reload cancels that delay, and a problem may be older than this automation.
  - id: start
    trigger: homeassistant
    event: start
  - id: start
    trigger: event
    event_type: automation_reloaded

actions:
  - choose:
      - alias: Notify of an alert
        conditions:
          - condition: trigger
            id: alert
          # An alert whose acknowledgement was lost is published twice.
          - "{{ trigger.from_state and trigger.to_state and trigger.to_state.attributes.get('id') != trigger.from_state.attributes.get('id') }}"
        sequence:
          - variables:
              images: "{{ device_entities(device_id(trigger.entity_id)) | select('match', 'image[.]') | list }}"
              snapshot_entity: "{{ images | select('search', '_snapshot(_[0-9]+)?$') | first | default('') }}"
              animation_entity: "{{ images | select('search', '_animation(_[0-9]+)?$') | first | default(snapshot_entity) }}"
              # The names repeat, which limits the files to 500 for each camera.
              image_path: "stillwatch/{{ trigger.to_state.object_id }}-{{ trigger.to_state.attributes.seq % 500 }}.jpg"
              link: "{{ trigger.to_state.attributes.get('url') or '/?more-info-entity-id=' ~ animation_entity }}"
              # Each action carries its whole command, so that it works after any delay or restart.
              verdict_actions: >-
                {% set alert = trigger.to_state.attributes %}
                {% set suffix = alert.id ~ '/' ~ alert.get('verdict_topic') %}
                {{ [
                  {'action': 'STILLWATCH/no/' ~ suffix, 'title': 'False'},
                  {'action': 'STILLWATCH/yes/' ~ suffix, 'title': 'Right'},
                ] if 'verdict_topic' in alert else [] }}
          # The phone fetches the image on delivery, when the entity may show a later event. So each alert gets a copy.
          - if: "{{ snapshot_entity != '' }}"
            then:
              - action: image.snapshot
                continue_on_error: true
                target:
                  entity_id: "{{ snapshot_entity }}"
                data:
                  filename: "{{ media_directory }}/{{ image_path }}"
          - repeat:
              for_each: "{{ phones }}"
              sequence:
                - &skip_unregistered_phone
                  condition: template
                  value_template: "{{ device_attr(repeat.item, 'name') is not none }}"
                - action: &notify_action "notify.{{ ('mobile_app_' ~ device_attr(repeat.item, 'name')) | slugify }}"
                  continue_on_error: true
                  data:
                    title: "{{ device_name(trigger.entity_id) }}"
                    message: >-
                      {% set alert = trigger.to_state.attributes -%}
                      {{ alert.get('summary') or alert.event_type | replace('_', ' ') }}
                      {{- ' (late)' if alert.get('late') else '' }}
                    data:
                      tag: "alert-{{ trigger.to_state.attributes.id }}"
                      image: "/media/local/{{ image_path }}"
                      clickAction: "{{ link }}"
                      url: "{{ link }}"
                      actions: "{{ verdict_actions }}"
                      # An idle Android phone shows it at once, and an iPhone shows it during a Focus.
                      priority: high
                      ttl: 0
                      push: {interruption-level: time-sensitive}

      - alias: Publish a verdict
        conditions:
          - condition: trigger
            id: verdict
          - "{{ trigger.event.data.get('action') is match('STILLWATCH/(yes|no)/[0-9a-f]+/stillwatch/[^/]+/[^/]+/set/verdict$') }}"
        sequence:
          - action: mqtt.publish
            data:
              topic: "{{ trigger.event.data.action.split('/', 3)[3] }}"
              qos: 1
              payload: >-
                {% set _, verdict, event_id, _ = trigger.event.data.action.split('/', 3) -%}
                {{ {'id': event_id, 'verdict': verdict} | to_json }}

      - alias: Notify of a problem
        conditions:
          - condition: trigger
            id: [problem, start]
        sequence:
          - if:
              - condition: trigger
                id: start
            then:
              - delay: !input problem_delay
          - repeat:
              for_each: "{{ ([trigger.entity_id] if trigger.id == 'problem' else problem_entities) | reject('is_state', 'off') | list }}"
              sequence:
                - variables:
                    problem_entity: "{{ repeat.item }}"
                - repeat:
                    for_each: "{{ phones }}"
                    sequence:
                      - *skip_unregistered_phone
                      - action: *notify_action
                        continue_on_error: true
                        data:
                          title: "{{ device_name(problem_entity) or problem_entity }}"
                          message: >-
                            {% if is_state(problem_entity, 'on') -%}
                            Not watching in full: {{ state_attr(problem_entity, 'reason') }}
                            {%- else -%}
                            Not watching: the device is offline
                            {%- endif %}
                          data:
                            tag: "problem-{{ problem_entity }}"
                            clickAction: "/?more-info-entity-id={{ problem_entity }}"
                            url: "/?more-info-entity-id={{ problem_entity }}"
                            priority: high
                            ttl: 0
