"""Any method on a learned code: of one observation, of a sequence, or of a party in a graph."""
