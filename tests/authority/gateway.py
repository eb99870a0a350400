"""A LiteLLM proxy's key endpoints, with the behaviour of its 1.114 source."""

import re
import secrets

ADMIN_KEY = "sk-admin"
COST = 0.25


def failure(status, kind, message):
    return status, {"error": {"message": message, "type": kind, "param": None, "code": str(status)}}


class Gateway:
    def __init__(self):
        self.keys = {}  # by value: the fields that it was made with, and its spend

    def __call__(self, request):
        offered = request.headers["authorization"].removeprefix("Bearer ")
        admin = {"/key/generate": self._generate, "/key/delete": self._delete}
        if request.path not in (*admin, "/v1/chat/completions"):
            return 404, {"detail": "Not Found"}
        if request.path in admin and offered == ADMIN_KEY:
            return admin[request.path](request.body)
        if request.path not in admin and offered in self.keys:
            return self._complete(self.keys[offered], request.body["model"])
        return failure(401, "token_not_found_in_db", f"Invalid token. Received API Key = {offered}")

    def _generate(self, fields):
        if any(key["key_alias"] == fields["key_alias"] for key in self.keys.values()):
            return failure(400, "bad_request_error", "the alias exists already")
        if not re.fullmatch(r"\d+(mo|[smhdw])", fields.get("duration", "1s")):
            return failure(500, "internal_server_error", "Invalid duration format")
        value = f"sk-{secrets.token_urlsafe(16)}"
        self.keys[value] = fields | {"spend": 0}
        return 200, fields | {"key": value}

    def _delete(self, fields):
        found = [
            v for v, key in list(self.keys.items()) if key["key_alias"] in fields["key_aliases"]
        ]
        if not found:
            return failure(404, "internal_server_error", "{'error': 'No keys found'}")
        for value in found:
            del self.keys[value]
        return 200, {"deleted_keys": fields["key_aliases"]}

    def _complete(self, key, model):
        if key["models"] and not any(_allows(pattern, model) for pattern in key["models"]):
            return failure(403, "key_model_access_denied", "key not allowed to access model")
        if key.get("max_budget") is not None and key["spend"] >= key["max_budget"]:
            return failure(422, "budget_exceeded", "Budget has been exceeded!")
        key["spend"] += COST
        reply = {"model": model, "choices": [{"message": {"role": "assistant", "content": "hi"}}]}
        return 200, reply, {"x-litellm-response-cost": COST}


def _allows(pattern, model):
    return re.fullmatch(pattern.replace("*", ".*"), model) if "*" in pattern else pattern == model
