"""v1.1 as the Ruby SDK spells it, for the peers whose profile has `own_spellings`.

It names a request in `reply_to`, repeats a job's id in payloads, and has its own form of lease.
"""
