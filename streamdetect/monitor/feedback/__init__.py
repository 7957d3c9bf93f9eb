"""What changes a watch besides events: verdicts, labels, and adopting a lasting change as normal."""
