"""Heavy loads of one principal, each beside the echo calls of another."""
