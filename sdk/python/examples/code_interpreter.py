"""A code interpreter tool for an agent loop.

`ask` stands for the model: it takes the messages and the tools, and returns the content of the next
message, with `tool_use` blocks as in Anthropic's Messages API.
"""

from collections.abc import Callable
from typing import Any

from stockade import Sandbox

Json = dict[str, Any]

MOST_TURNS = 20
MOST_CHARACTERS = 10_000
TOOL = {
    "name": "python",
    "description": "Run Python 3 for up to 30 seconds. Files and variables last between calls.",
    "input_schema": {
        "type": "object",
        "properties": {"code": {"type": "string"}},
        "required": ["code"],
    },
}


def interpret(box: Sandbox, call: Json) -> Json:
    """Runs the model's code. A failure goes back to the model, which can often mend it."""
    cell = box.run_code(call["input"]["code"], timeout=30, check=False)
    result, trace = cell.result, cell.error.traceback if cell.error else None
    denials = [f"{each.resource}: {each.reason} {each.advice or ''}" for each in result.denials]
    parts = [cell.stdout, cell.text, cell.stderr, trace, result.message, *denials]
    return {
        "type": "tool_result",
        "tool_use_id": call["id"],
        "content": "\n".join(filter(None, parts))[-MOST_CHARACTERS:],
        "is_error": result.exit_code != 0,
    }


def solve(question: str, ask: Callable[[list[Json], list[Json]], list[Json]]) -> str:
    """Lets the model run code until it has an answer."""
    messages: list[Json] = [{"role": "user", "content": question}]
    with Sandbox.create() as box:
        for _ in range(MOST_TURNS):
            blocks = ask(messages, [TOOL])
            calls = [block for block in blocks if block["type"] == "tool_use"]
            if not calls:
                return "".join(block.get("text", "") for block in blocks)
            messages.append({"role": "assistant", "content": blocks})
            messages.append({"role": "user", "content": [interpret(box, call) for call in calls]})
    raise RuntimeError(f"the model had no answer after {MOST_TURNS} turns")
