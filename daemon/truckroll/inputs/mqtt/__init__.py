"""MQTT: the daemon's link to an outside broker, the client under it, and the embedded broker."""
