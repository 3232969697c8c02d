"""The results of one run or sweep."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import date


@dataclass
class DeliveryStats:
    """`states` counts deliveries by their new state. `error_count` counts the retries that a fault caused."""

    states: Counter[str] = field(default_factory=Counter)
    error_count: int = 0
    error_messages: list[str] = field(default_factory=list)
    # The accepted deliveries, by report type and report date.
    sent_counts: Counter[tuple[str, date]] = field(default_factory=Counter, compare=False)
    # The dates that the anomaly check held. A run with a plan learns of them from its deliveries instead.
    anomaly_messages: list[str] = field(default_factory=list)

    def __add__(self, other: "DeliveryStats") -> "DeliveryStats":
        messages = list(dict.fromkeys(self.error_messages + other.error_messages))
        return DeliveryStats(
            self.states + other.states,
            self.error_count + other.error_count,
            messages,
            self.sent_counts + other.sent_counts,
            list(dict.fromkeys(self.anomaly_messages + other.anomaly_messages)),
        )

    def format_summary(self) -> str:
        return ", ".join(f"{count:,} {state}" for state, count in self.states.most_common()) or "nothing to send"

    def list_problems(self) -> list[str]:
        """Return the problems of a run that has no plan to verify."""
        counts = {
            "failed": self.states["failed"],
            "went to review": self.states["review"],
            "expired": self.states["expired"],
            "met an error and will be tried again": self.error_count,
        }
        problems = [f"{count:,} {label}. Next step: daybook missing" for label, count in counts.items() if count]
        return self.error_messages + self.anomaly_messages + problems
