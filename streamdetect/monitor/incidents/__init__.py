"""From scores to incidents: the threshold, their life cycle and their evidence."""
