"""From raw scores to p-values, and the guard that keeps anomalies out of a model."""
