"""The older dialect, RFC-0001, as the Rust SDK speaks it."""
