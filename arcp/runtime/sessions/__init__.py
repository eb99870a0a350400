"""The ARCP protocol: a client's connection, its session, and the delivery of job logs to it."""
