"""Messages, and the dialects that turn frames into them and back. No I/O."""
