"""Feature flags (§6.2): the specification's, and ours under its vendor rule."""

HEARTBEAT = "heartbeat"
ACK = "ack"
LIST_JOBS = "list_jobs"
SUBSCRIBE = "subscribe"
LEASE_EXPIRES_AT = "lease_expires_at"
BUDGET = "cost.budget"
MODEL_USE = "model.use"
CREDENTIALS = "provisioned_credentials"
PROGRESS = "progress"
RESULT_CHUNK = "result_chunk"
AGENT_VERSIONS = "agent_versions"

VENDOR = "x-vendor.arcp."
ARTIFACTS = VENDOR + "artifacts"
INPUT = VENDOR + "input"  # answers to an agent's questions
TTL = VENDOR + "ttl"
SCHEMAS = VENDOR + "schemas"
CONTROL = VENDOR + "control"  # cancel and answer from any session of the job's principal
POSITIONS = VENDOR + "positions"  # each job frame carries its place in the job's log
DURABLE_KEYS = VENDOR + "durable_keys"  # a submit may be sent again with its key
DETAILS = VENDOR + "details"  # fuller job descriptions, fractional and relative durations
NODES = VENDOR + "nodes"
CONVERSATION = VENDOR + "conversation"  # messages to a job, and its text as text
PRIORITY = VENDOR + "priority"
TEAMS = VENDOR + "teams"  # approvers, labels, delays, reruns, spending and schedules

ALL = (
    HEARTBEAT,
    ACK,
    LIST_JOBS,
    SUBSCRIBE,
    LEASE_EXPIRES_AT,
    BUDGET,
    MODEL_USE,
    CREDENTIALS,
    PROGRESS,
    RESULT_CHUNK,
    AGENT_VERSIONS,
    ARTIFACTS,
    INPUT,
    TTL,
    SCHEMAS,
    CONTROL,
    POSITIONS,
    DURABLE_KEYS,
    DETAILS,
    NODES,
    CONVERSATION,
    PRIORITY,
    TEAMS,
)
