"""Compares messages and files with the expected deliveries. The ledger must account for each missing one."""

import re
from base64 import b64decode
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from bench.chaos.faults import REFUSAL
from bench.chaos.installation import ROW_PATTERN, STORAGE, Installation, Target
from daybook.config.connections import Connections
from daybook.core.errors import DaybookError
from daybook.core.keys import Key
from daybook.engine.archive_access import open_archive
from daybook.engine.context import AppContext
from daybook.settings import load_settings
from tests.mail_api.server import TestApi
from tests.relay import TestRelay

_BASE64_PART = re.compile(rb"\r\n\r\n([A-Za-z0-9+/=\r\n]+)\r\n--")
_MESSAGE_ID = re.compile(rb"\r\nMessage-ID: .*\n")
_LEDGER_QUERY = """
    select tenant_id, recipient, state, reason, report_type, content_hash from daybook.delivery_status
    where report_date = %s
"""
_VIOLATIONS = (
    "duplicates",
    "unaccounted for",
    "received, but neither sent nor in review",
    "unexpected, or with the wrong rows",
    "sent while held, or after a rejection",
    "sent, but missing from the archive",
    "reviews over the bound",
    "logs with report contents or a traceback",
)


@dataclass(frozen=True)
class VerificationResult:
    """Each list in `violations` must be empty."""

    counts: dict[str, int]
    violations: dict[str, list[str]]

    @property
    def passed(self) -> bool:
        return not any(self.violations.values())


class Verifier:
    def __init__(self, installation: Installation, relays: list[TestRelay]) -> None:
        self._installation = installation
        self._checked_counts = dict.fromkeys(relays, 0)
        self._copy_counts: defaultdict[date, Counter[Target]] = defaultdict(Counter)
        self._counts: Counter[str] = Counter()
        self._violations: dict[str, list[str]] = {name: [] for name in _VIOLATIONS}
        context = AppContext(installation.home, load_settings(installation.home), Connections(), "chaos", "cli")
        self._archive = open_archive(context)

    def check_new_messages(self) -> None:
        """Check the messages received since the last call, and keep only the header that a lookup needs."""
        for relay, checked_count in self._checked_counts.items():
            messages = relay.received[checked_count:]
            self._checked_counts[relay] += len(messages)
            for received in messages:
                rows = [_find_rows(b64decode(part)) for part in _BASE64_PART.findall(received.raw)]
                received.raw = _MESSAGE_ID.findall(received.raw)[0] + b"\r\n"
                date_match = re.search(r"_(\d{8})_", min(rows[0], default=b"").decode())
                report_date = date.fromisoformat(date_match[1]) if date_match else date.min
                target = Target(received.recipient.partition("@")[2].removesuffix(".example"), received.recipient)
                self._copy_counts[report_date][target] += 1
                # The text, the HTML and the CSV.
                if rows != [self._installation.get_expected_rows(report_date, target)] * 3:
                    self._add_violations("unexpected, or with the wrong rows", report_date, [target])
            if isinstance(relay, TestApi):
                relay.requests.clear()
            self._counts[f"received over {'HTTP' if isinstance(relay, TestApi) else 'SMTP'}"] += len(messages)

    def record_release(self, report_date: date) -> None:
        """Call it just before the held reports of `report_date` are released."""
        self.check_new_messages()
        targets = [*self._copy_counts[report_date], *(target for target, _ in self._list_files(report_date))]
        expectations = self._installation.expectations
        early = [target for target in targets if target in expectations and expectations[target].gate]
        self._add_violations("sent while held, or after a rejection", report_date, early)

    def verify_deliveries(self, allowed_reviews: int, log_directory: Path) -> VerificationResult:
        self.check_new_messages()
        reviews = [review for report_date in self._installation.dates for review in self._verify_date(report_date)]
        self._violations["reviews over the bound"] = reviews[allowed_reviews:]
        self._violations["logs with report contents or a traceback"] = [
            log.name for log in log_directory.iterdir() if re.search(ROW_PATTERN + b"|Traceback", log.read_bytes())
        ]
        return VerificationResult({**self._counts, "reviews that the design allows": allowed_reviews}, self._violations)

    def _verify_date(self, report_date: date) -> list[str]:
        """Return the deliveries that are in review."""
        installation, copy_counts = self._installation, self._copy_counts[report_date]
        for target, path in self._list_files(report_date):
            rows, expected_rows = _find_rows(path.read_bytes()), installation.get_expected_rows(report_date, target)
            # A killed worker leaves a hidden temporary file, which may be incomplete.
            is_temporary = path.name.startswith(".")
            copy_counts.update({} if is_temporary else {target: 1})
            self._counts["written to storage"] += not is_temporary
            if rows != expected_rows and not (is_temporary and expected_rows and rows < expected_rows):
                self._add_violations("unexpected, or with the wrong rows", report_date, [target])

        by_state = defaultdict[str, set[Target]](set)
        for tenant, address, state, reason, report_type, content_hash in installation.execute_sql(
            _LEDGER_QUERY, [report_date]
        ):
            target = Target(tenant, address)
            if state == "sent" or (reason and (state != "failed" or REFUSAL in reason)):
                by_state[state].add(target)
            if state == "sent" and not self._is_archived(Key(tenant, report_date, report_type), target, content_hash):
                self._add_violations("sent, but missing from the archive", report_date, [target])

        rejected = {target for target, (_, gate) in installation.expectations.items() if gate == "rejected"}
        expected, received = installation.expectations.keys() - rejected, set(copy_counts)
        # A repeat to storage is harmless, so it never needs a review.
        review = {target for target in by_state["review"] if target.address != STORAGE}
        self._counts.update(
            {
                "deliveries expected": len(expected),
                "of which were held by a check or for approval": sum(
                    bool(installation.expectations[target].gate) for target in expected
                ),
                "rejected, and skipped in the ledger": len(rejected & by_state["skipped"]),
                "refused by the relay, and failed in the ledger": len(by_state["failed"]),
                "in review": len(review),
                "in review, and received": len(review & received),
            }
        )
        for name, targets in {
            "duplicates": [target for target, copy_count in copy_counts.items() if copy_count > 1],
            "unaccounted for": (expected - received - review - by_state["failed"]) | (rejected - by_state["skipped"]),
            "received, but neither sent nor in review": received - by_state["sent"] - review,
            "sent while held, or after a rejection": received & rejected,
        }.items():
            self._add_violations(name, report_date, targets)
        return [f"{report_date} {target.address}" for target in review]

    def _is_archived(self, key: Key, target: Target, content_hash: str) -> bool:
        assert self._archive
        try:
            content = self._archive.load_content(key, bytes.fromhex(content_hash))
        except DaybookError:
            return False
        return _find_rows(content.text.encode()) == self._installation.get_expected_rows(key.report_date, target)

    def _list_files(self, report_date: date) -> list[tuple[Target, Path]]:
        paths = (self._installation.exports / str(report_date)).glob("*/*")
        return [(Target(path.parent.name, STORAGE), path) for path in paths]

    def _add_violations(self, name: str, report_date: date, targets: Iterable[Target]) -> None:
        self._violations[name] += [f"{report_date} {tenant} {address}" for tenant, address in sorted(targets)]


def _find_rows(data: bytes) -> set[bytes]:
    return set(re.findall(ROW_PATTERN, data))
