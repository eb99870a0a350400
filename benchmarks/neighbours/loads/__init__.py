"""The loads, by topic. Every module here is imported, and its `@load` functions are run."""
