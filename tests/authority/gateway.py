"""A LiteLLM proxy as 1.115.1 behaves with litellm.yaml. test_litellm.py can check that."""

import re
import secrets
import threading
from datetime import UTC, datetime, timedelta

ADMIN_KEY = "sk-admin-of-the-tests-0123456789abcdef"
LLM_API_ROUTES = ("/v1/chat/completions", "/v1/models", "/v1/mcp/server", "/mcp-rest", "/v1/agents")
TOKENS, MOST_TOKENS = 20, 1000


def failure(status, kind, message):
    return status, {"error": {"message": message, "type": kind, "param": None, "code": str(status)}}


class Gateway:
    """Clear `may_answer` to stall its models."""

    def __init__(self):
        self.version = (1, 115, 1)
        self.is_proxy_admin = True
        self.longest = None  # This is its upper bound for a key's duration, in seconds.
        self.keys = {}  # by value: the fields that it was made with, and its spend
        self.teams = {}
        self.models = ["fast/a", "fast/deep/b", "slow/a", "fast/cheap"]
        self.refusals = 0
        self.may_answer = threading.Event()
        self.may_answer.set()
        self._budgets = threading.Condition()

    def __call__(self, request):
        offered = request.headers["authorization"].removeprefix("Bearer ")
        path, _, about = request.path.partition("?key=")
        admin = {
            "/key/generate": self._generate,
            "/key/delete": self._delete,
            "/key/update": self._update,
            "/key/info": lambda _: (200, {"info": self.keys[about]}),
            "/v1/models": lambda _: (200, {"data": [{"id": name} for name in self.models]}),
            "/team/new": self._new_team,
            "/v1/mcp/server": lambda _: (201, {"server_id": secrets.token_hex()}),
        }
        if path == "/health/readiness":
            shown = {"litellm_version": ".".join(map(str, self.version))}
            return 200, {"db": "connected"} | (shown if self.version < (1, 84) else {})
        if path not in admin and not path.startswith(LLM_API_ROUTES):
            return 404, {"detail": "Not Found"}
        if offered == ADMIN_KEY:
            return admin[path](request.body)
        if not offered.startswith("sk-"):
            return failure(401, "auth_error", f"Virtual Key expected. Received={offered[:4]}****")
        if offered not in self.keys:
            return failure(401, "token_not_found_in_db", "Invalid API key provided.")
        return self._use(self.keys[offered], path, request.body)

    def _generate(self, fields):
        if "allowed_routes" in fields and not self.is_proxy_admin:
            return failure(403, "auth_error", "Only proxy admins can set `allowed_routes` on a key")
        if "no-mcp-servers" in _servers(fields) and self.version < (1, 91):
            return failure(403, "internal_server_error", "Disallowed servers: ['no-mcp-servers']")
        if fields.get("max_budget", 0) > 1000:
            return failure(400, "bad_request_error", "max_budget is over max limit set in config")
        if self.longest is not None:
            fields = fields | {"duration": fields.get("duration") or f"{self.longest}s"}
            if int(fields["duration"].removesuffix("s")) > self.longest:
                return failure(400, "bad_request_error", "duration is over max limit set in config")
        key = fields | {"spend": 0, "reserved": 0, "expires": _expiry(fields)}
        if "budget_duration" not in fields or self.version < (1, 98):
            key["budget_duration"] = "30d"
        if fields.get("key_type") == "llm_api":
            key["allowed_routes"] = ["llm_api_routes"]
        value = f"sk-{secrets.token_urlsafe(16)}"
        self.keys[value] = key
        return 200, key | {"key": value}

    def _update(self, fields):
        self.keys[fields["key"]]["expires"] = _expiry(fields)
        return 200, {}

    def _delete(self, fields):
        found = [
            v for v, key in list(self.keys.items()) if key["key_alias"] in fields["key_aliases"]
        ]
        if not found:
            return failure(404, "invalid_request_error", "{'error': 'No keys found'}")
        for value in found:
            del self.keys[value]
        return 200, {"deleted_keys": fields["key_aliases"]}

    def _new_team(self, fields):
        self.teams[id := secrets.token_hex()] = fields
        return 200, {"team_id": id}

    def _use(self, key, path, body):
        team, routes = self.teams.get(key.get("team_id"), {}), key.get("allowed_routes") or ["/"]
        if key["expires"] and datetime.fromisoformat(key["expires"]) <= datetime.now(UTC):
            return failure(401, "expired_key", "Authentication Error - Expired Key.")
        if not path.startswith(LLM_API_ROUTES if "llm_api_routes" in routes else tuple(routes)):
            return 403, {"detail": "Virtual key is not allowed to call this route."}
        if path == "/v1/mcp/server":
            return 200, [one for one in _servers(team) if one in (_servers(key) or [one])]
        if path != "/v1/chat/completions":
            return 200, []
        for kind, holder in (("key", key), ("team", team)):
            if not any(_allows(one, body["model"]) for one in holder.get("models") or ["*"]):
                return failure(403, f"{kind}_model_access_denied", "The model is not available")
        return self._complete(key, body["model"])

    def _complete(self, key, model):
        price = 0.000125 if model == "fast/cheap" else 0.0125
        with self._budgets:
            if key["spend"] + key["reserved"] >= key.get("max_budget", 1000):
                self.refusals += 1
                self._budgets.notify_all()
                return failure(422, "budget_exceeded", "Budget has been exceeded!")
            key["reserved"] += price * MOST_TOKENS
            if model == "fast/cheap":  # Its calls last until they have crowded another out.
                self._budgets.wait_for(lambda: self.refusals, timeout=5)
        self.may_answer.wait(20)
        with self._budgets:
            key["reserved"] -= price * MOST_TOKENS
            key["spend"] += price * TOKENS
        reply = {"model": model, "choices": [{"message": {"role": "assistant", "content": "hi"}}]}
        return 200, reply, {"x-litellm-response-cost": price * TOKENS}


def _servers(holder):
    return holder.get("object_permission", {}).get("mcp_servers", [])


def _expiry(fields):
    if "duration" not in fields:
        return None
    seconds = int(fields["duration"].removesuffix("s"))
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def _allows(pattern, model):
    return re.fullmatch(pattern.replace("*", ".*"), model) if "*" in pattern else pattern == model
