"""An MCP server of the 2025-06-18 protocol on stdio. It needs no library, so it starts at once."""

import json
import os
import sys
import time

TOOLS = ["pid", "echo", "text", "image", "fail", "refuse", "hang", "die", "linger", "cancelled"]
tools = ["grow"] if "--only=grow" in sys.argv else TOOLS
cancelled = []


def call(name, params):
    text = {"type": "text", "text": os.environ.get("GREETING", "") + os.getcwd()}
    match name:
        case "pid":
            return {"content": [], "structuredContent": {"pid": os.getpid()}}
        case "grow":
            tools.extend(TOOLS)
            print(json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}))
            return call("pid", params)
        case "cancelled":
            return {"content": [], "structuredContent": {"count": len(cancelled)}}
        case "echo":
            return {"content": [], "structuredContent": params}
        case "text":
            return {"content": [text]}
        case "image":
            return {"content": [{"type": "image", "data": "AA==", "mimeType": "image/png"}]}
        case "fail":
            why = "it broke" + os.environ.get("API_KEY", "")
            return {"content": [{"type": "text", "text": why}], "isError": True}
        case "die":
            os._exit(1)
        case "linger":
            time.sleep(60)
    return None


for line in sys.stdin:
    request = json.loads(line)
    method, params = request.get("method"), request.get("params", {})
    if method == "notifications/cancelled":
        cancelled.append(params)
    if method == "server/discover" and "--strict" in sys.argv:
        sys.exit(1)
    if "id" not in request or params.get("name") == "hang":
        continue
    result = None
    if method == "initialize":
        about = {"name": "legacy", "version": "1"}
        result = {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": about,
        }
    elif method == "tools/list":
        names = tools[1:] if "cursor" in params else tools[:1]
        result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}
        result |= {} if "cursor" in params else {"nextCursor": "rest"}
    elif method == "tools/call":
        result = call(params["name"], params)
    error = {"code": -32602 if method == "tools/call" else -32601, "message": "not that"}
    reply = {"error": error} if result is None else {"result": result}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
