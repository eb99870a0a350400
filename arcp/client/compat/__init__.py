"""What the client does only for runtimes other than ours.

Each file says why it exists and which runtime needs it. Python, TypeScript and Go are the official
SDKs' runtimes. `arcp.wire.profiles` tells them apart, and `arcp.wire.rfc1` has what Rust's needs.
"""
