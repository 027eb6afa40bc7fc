"""A support chat that streams its answers and remembers each session's topic. It needs no model."""

import json
import re
from collections.abc import Iterator

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

# For each topic: a description, the price and the duration.
FACTS = {
    "delivery": {
        "about": "We deliver to every country in the EU.",
        "price": "Delivery costs 5 euros, and is free above 50 euros.",
        "time": "Delivery takes 3 working days.",
    },
    "return": {
        "about": "You can return any unused item.",
        "price": "A return is free with our label.",
        "time": "You have 30 days to return an item.",
    },
    "repair": {
        "about": "We repair everything that we sell.",
        "price": "A repair costs 40 euros once the warranty has ended.",
        "time": "A repair takes 2 weeks.",
    },
}
ASPECTS = {"price": r"cost|much|pay", "time": r"long|when|soon"}

app = FastAPI()
topics: dict[str, str] = {}


class Question(BaseModel):
    message: str
    session: str


def format_event(**fields: object) -> str:
    return f"data: {json.dumps(fields)}\n\n"


def stream_answer(question: Question) -> Iterator[str]:
    message = question.message.lower()
    # A follow-up such as "How long does that take?" names no topic.
    topic = next((topic for topic in FACTS if topic[:6] in message), topics.get(question.session))
    if topic is None:
        yield format_event(sources=[], token="I can help with deliveries, returns and repairs.")
    else:
        topics[question.session] = topic
        aspect = next((name for name, pattern in ASPECTS.items() if re.search(pattern, message)), "about")
        yield format_event(sources=[f"{topic}#{aspect}"])
        yield from (format_event(token=word) for word in re.findall(r"\S+\s*", FACTS[topic][aspect]))
    yield format_event(finished=True)


@app.post("/chat")
def handle_chat(question: Question) -> StreamingResponse:
    return StreamingResponse(stream_answer(question), media_type="text/event-stream")


@app.get("/health")
def get_health() -> str:
    return "ok"
