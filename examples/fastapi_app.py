"""A runtime inside a FastAPI app, with JWTs as its tokens. Needs the `jwt` extra.

export JWT_SECRET=$(openssl rand -hex 32)
uvicorn examples.fastapi_app:app &
export ARCP_TOKEN=$(python examples/fastapi_app.py alice)
arcp run greet '{"greeting": "Hello"}' --url ws://127.0.0.1:8000/arcp
"""

import os
import sys
import time

import jwt
from fastapi import FastAPI
from pydantic import BaseModel

import arcp
from arcp.jwt import JWTAuth

SECRET = os.environ["JWT_SECRET"]

app = FastAPI()
runtime = arcp.Runtime(auth=JWTAuth(SECRET, audience="agents"))
runtime.mount(app, "/arcp")


class Request(BaseModel):
    greeting: str = "Hello"


@runtime.agent
async def greet(request: Request, ctx: arcp.Context) -> str:
    """Greet the token's subject."""
    return f"{request.greeting}, {ctx.principal}"


@app.get("/agents")
async def agents() -> list[str]:
    """The app's own routes can call the runtime in process."""
    async with runtime.connect("web") as session:
        return [agent.name for agent in session.agents]


if __name__ == "__main__":  # in place of an identity provider
    claims = {"sub": sys.argv[1], "aud": "agents", "exp": time.time() + 3600}
    print(jwt.encode(claims, SECRET))
