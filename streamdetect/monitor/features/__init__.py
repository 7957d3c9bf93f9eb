"""From events to observations: the filter, the entity index and windows."""
