"""Labels say of single events whether they were anomalous. They are read, joined to their events, and counted."""
