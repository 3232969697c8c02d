"""An instruction to an operator, in a form that the CLI prints as commands and the console as buttons."""

from dataclasses import dataclass
from typing import Literal, Self

type ActionName = Literal[
    "replay",
    "resend",
    "resolve",
    "dismiss",
    "plan",
    "resume",
    "unsuppress",
    "sync",
    "sweep",
    "reconcile",
    "restored",
    "watermark",
    "approve",
    "reject",
    "preview",
]

_PREREQUISITES: set[ActionName] = {"resume", "unsuppress", "sync", "restored"}


@dataclass(frozen=True)
class Command:
    """`line` is the shell command, printed after `label`. The other fields are its arguments, except the key."""

    action: ActionName
    line: str
    recipient: str | None = None
    tenant_id: str | None = None
    report_type: str | None = None
    cause: str | None = None
    label: str = "run"
    destination: str | None = None


class NextStep(str):
    """The CLI's text of an instruction. `parts` keeps its commands apart from its prose."""

    parts: tuple[str | Command, ...]

    def __new__(cls, *parts: str | Command) -> Self:
        text = "".join(part if isinstance(part, str) else f"{part.label}: {part.line}" for part in parts)
        step = super().__new__(cls, text[:1].upper() + text[1:])
        step.parts = parts
        return step

    def get_available_commands(self) -> list[Command]:
        """Return the commands up to the first prerequisite. Those after it would have no effect yet."""
        commands = []
        for part in self.parts:
            if isinstance(part, Command):
                commands.append(part)
                if part.action in _PREREQUISITES:
                    break
        return commands
