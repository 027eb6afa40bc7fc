"""The tools and the output type of the agents in the other modules."""

from pydantic import BaseModel

SYSTEM_PROMPT = "Be brief"


class Fact(BaseModel):
    fact: str


class Hit(BaseModel):
    id: str
    source: str
    text: str


def search(query: str) -> list[Hit]:
    """Search the handbook."""
    return [Hit(id="d1", source="cats.md", text="cats purr")]


def get_order(number: int) -> str:
    """Look up an order."""
    return "shipped"
