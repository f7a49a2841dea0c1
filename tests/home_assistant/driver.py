"""Driver that runs Home Assistant's MQTT integration in its own environment, and prints each state change as JSON.

Each line of stdin is a service call: domain, service and data.
"""

import asyncio
import json
import sys
from pathlib import Path

from homeassistant import auth, bootstrap, config_entries, core, core_config, loader
from homeassistant.helpers import device_registry
from homeassistant.setup import async_setup_component
from homeassistant.util import slugify
from homeassistant.util.yaml import parse_yaml

PHONE_NAMES = ("Phone", "Zoë's tablet")


async def main(config_directory, broker_port, http_port):
    Path(config_directory, "media").mkdir(exist_ok=True)
    hass = core.HomeAssistant(config_directory)
    loader.async_setup(hass)
    hass.config.skip_pip = True
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    await core_config.async_process_ha_core_config(
        hass, {"media_dirs": {"local": str(Path(config_directory, "media"))}}
    )
    hass.auth = await auth.auth_manager_from_config(hass, [], [])

    @core.callback
    def print_state_change(event):
        state = event.data["new_state"]
        if state:
            line = [event.data["entity_id"], state.state, dict(state.attributes)]
        else:
            line = [event.data["entity_id"], None, None]
        print(json.dumps(line, default=str), flush=True)

    @core.callback
    def print_notification(call):
        print(json.dumps([call.service.removeprefix("mobile_app_"), "notified", dict(call.data)]), flush=True)

    @core.callback
    def set_people_count(call):
        hass.states.async_set("zone.home", str(call.data["count"]))

    @core.callback
    def fire_notification_action(call):
        hass.bus.async_fire("mobile_app_notification_action", dict(call.data))

    hass.bus.async_listen("state_changed", print_state_change)
    hass.services.async_register("test", "tap_action", fire_notification_action)
    hass.services.async_register("test", "people_at_home", set_people_count)
    config = {"http": {"server_host": "127.0.0.1", "server_port": int(http_port)}}
    for name in ("homeassistant", "http", "mqtt"):
        assert await async_setup_component(hass, name, config), name
    data = {"broker": "127.0.0.1", "port": int(broker_port), "protocol": "5"}
    entry = config_entries.ConfigEntry(
        domain="mqtt",
        title="broker",
        data=data,
        options={},
        source="user",
        version=1,
        minor_version=2,
        unique_id=None,
        discovery_keys={},
        subentries_data=None,
    )
    await hass.config_entries.async_add(entry)
    automations = Path(config_directory, "automations.yaml").read_text()
    for name in PHONE_NAMES:
        phone = device_registry.async_get(hass).async_get_or_create(
            config_entry_id=entry.entry_id, identifiers={("mobile_app", name)}, name=name
        )
        hass.services.async_register("notify", slugify(f"mobile_app_{name}"), print_notification)
        automations = automations.replace(f"device id of {name}", phone.id)
    assert await async_setup_component(hass, "automation", {"automation": parse_yaml(automations)})
    await hass.async_start()
    print(json.dumps(["started", "yes", {}]), flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        await hass.services.async_call(*json.loads(line))
    await hass.async_stop()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
