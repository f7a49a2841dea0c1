"""MQTT client: publishes messages and receives commands."""
