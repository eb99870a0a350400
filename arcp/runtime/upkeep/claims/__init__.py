"""Which jobs get a node's free slots: in turns among principals, and within the caps."""
