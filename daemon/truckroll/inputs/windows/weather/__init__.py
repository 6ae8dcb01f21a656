"""Weather alerts, in CAP or the GeoJSON of the US National Weather Service."""
