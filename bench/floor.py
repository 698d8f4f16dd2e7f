"""The floor: a FastAPI handler that parses a review and allows it, on the same server stack as deskfit."""

import orjson
from fastapi import FastAPI, Request, Response

app = FastAPI()


@app.post("/")
async def allow(request: Request) -> Response:
    review = orjson.loads(await request.body())
    response = {"uid": review["request"]["uid"], "allowed": True}
    answer = {"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}
    return Response(orjson.dumps(answer), media_type="application/json")
