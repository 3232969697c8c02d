"""A worker and a relay for the state machine. They take one step at a time, so that anything can happen in between."""

import hashlib
import itertools
import threading
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from uuid import uuid4

from daybook.channels.outcomes import Accepted, Deferred, Outage, Refused, Unknown
from daybook.engine.delivery.recorder import Recorder
from daybook.engine.delivery.results import (
    Postponed,
    Released,
    SourceOutage,
    Unapproved,
    build_result,
    get_outcomes_by_scope,
)
from daybook.ledger.approval_queries import ApprovalRequest, request_approvals
from daybook.ledger.claim_queries import RELAY, ClaimedDelivery, Lease, Scope, SendStart, Slots, StoredMessage
from daybook.ledger.stored_content_queries import load_contents
from daybook.reports.model import CheckFailed, ReportError, ReportRejected, ReportSkipped

KEY_LIFETIME = timedelta(hours=24)

# Whether the relay accepts the message, and the outcome that the worker sees.
RELAY_BEHAVIORS = {
    "accepted": (True, Accepted("250 Ok")),
    "accepted in silence": (True, Unknown("No answer.")),
    "lost in silence": (False, Unknown("No answer.")),
    "deferred": (False, Deferred("451 Later")),
    "refused": (False, Refused("550 No")),
    "outage": (False, Outage("421 Out")),
    "refused by policy": (False, Refused("554 5.7.1 Policy", "554 5.7.1")),
    "relay denied": (False, Outage("554 5.7.1 Denied", signature="554 5.7.1", if_isolated=Refused("554 5.7.1 Denied"))),
}
BUILD_OUTCOMES = {
    "released": Released(),
    "query error": ReportError("It broke."),
    "source out": SourceOutage("The source is out."),
    "postponed": Postponed("source:shard", "The source shard is out.", is_outage=True),
    "check failed": CheckFailed({"duplicates": 1}),
    "empty": ReportSkipped("empty", "The report is empty."),
}

_compositions = itertools.count()


class Source:
    """Each `version` of the data renders to other content."""

    version = 0

    def render_content(self):
        return b"content %d" % self.version


def hash_content(content):
    return hashlib.sha256(content).hexdigest()


class Relay:
    """`message_counts` counts the messages that each recipient got, and `tokens` are those in its log."""

    def __init__(self, idempotent):
        self.idempotent = idempotent
        self.message_counts = Counter()
        self.tokens = set()
        self.now = timedelta()
        self._keys = {}

    def receive_message(self, delivery, message, behavior):
        is_accepted, outcome = RELAY_BEHAVIORS[behavior]
        if not is_accepted:
            return outcome
        first_message, received_at = self._keys.get(delivery.id, (None, None))
        if first_message and self.now < received_at + KEY_LIFETIME:
            return outcome if first_message == message else Refused("550 That key was used for another message")
        if self.idempotent:
            self._keys[delivery.id] = message, self.now
        self.message_counts[delivery.email] += 1
        self.tokens.add(delivery.id)
        return outcome


@dataclass(eq=False)
class Task:
    """Claimed, then authorized, then with an `outcome` that is not recorded yet. A stored message has no `content`."""

    delivery: ClaimedDelivery
    message: bytes | None
    content: bytes = b""
    is_authorized: bool = False
    outcome: object = None


class Worker:
    """It keeps its tasks when it loses its lease, as a real one does until the ledger refuses them."""

    def __init__(self, ledger, settings, relay, source):
        self.lease = Lease(ledger, uuid4(), "test", settings)
        self.tasks = []
        self._relay = relay
        self._source = source
        self._recorder = Recorder(self.lease)
        self._last_results = []

    def stop_recorder(self):
        self._recorder.stop_thread()

    def restart_process(self):
        """Simulate a crash, and replace this worker with a new one."""
        self.tasks, self._last_results = [], []
        self.stop_recorder()
        self.__init__(self.lease.ledger, self.lease.settings, self._relay, self._source)

    def renew_lease(self):
        self.lease.renew_lease(Slots(0, 0), needs_slots=True)

    def claim_reports(self, batch_size):
        batch = self.lease.claim_reports(Scope(), batch_size, is_idle=not self.tasks)
        for report in batch.reports:
            tasks = [Task(item, item.stored_message and item.stored_message.message) for item in report.deliveries]
            for task in tasks:
                if task.delivery.in_doubt and not task.message:
                    task.outcome = ReportRejected("It cannot be repeated.")
            self._render_report(report, [task for task in tasks if not task.message and not task.outcome])
            self.tasks += tasks
        return batch.has_more

    def _render_report(self, report, tasks):
        [stored] = load_contents(self.lease.ledger, [(report, "")])
        content, outcome = stored.data if stored else self._source.render_content(), None
        content_hash = bytes.fromhex(hash_content(content))
        if report.requires_approval and not (stored and content_hash in stored.approved_hashes):
            ids = [task.delivery.id for task in tasks]
            request = ApprovalRequest(report, "", ids, content_hash, content, bool(stored))
            outcome = Unapproved() if request_approvals(self.lease, [request]) != [None] else Released()
        elif report.is_partial:
            content = self.lease.store_content(report, content) or content
            assert self.lease.store_content(report, b"north", "north") in (None, b"north"), "another variant"
        for task in tasks:
            task.content, task.outcome = content, outcome

    def list_unstarted_tasks(self):
        return [task for task in self.tasks if not task.is_authorized and not task.outcome]

    def authorize_tasks(self, tasks):
        """Authorize all of `tasks` in one commit."""
        if not tasks:
            return
        for task in tasks:
            if not task.message:
                task.message = b"%s, composition %d" % (task.content, next(_compositions))
                if self._relay.idempotent:
                    stored_message = StoredMessage("reports@acme.example", task.delivery.email, task.message)
                    content_hash = bytes.fromhex(hash_content(task.content))
                    self.lease.store_message(task.delivery, stored_message, KEY_LIFETIME * 0.9, "", content_hash)
        all_requested = threading.Event()
        self._recorder.submit_call(lambda _: all_requested.wait())
        try:
            authorizations = [
                self._recorder.request_authorization(
                    SendStart(
                        task.delivery.id, task.delivery.fence, hash_content(task.content) if task.content else None
                    ),
                    True,
                )
                for task in tasks
            ]
        finally:
            all_requested.set()
        for task, authorization in zip(tasks, authorizations, strict=True):
            task.is_authorized = authorization.wait_for_result()
            task.outcome = None if task.is_authorized else Released()
        self._last_results = []

    def send_messages(self, behaviors):
        for task, behavior in zip(self.tasks, itertools.cycle(behaviors)):
            if task.is_authorized and not task.outcome:
                task.outcome = self._relay.receive_message(task.delivery, task.message, behavior)

    def record_results(self):
        settings, idempotent = self.lease.settings.delivery, self._relay.idempotent
        finished_tasks = [task for task in self.tasks if task.outcome]
        self.tasks = [task for task in self.tasks if not task.outcome]
        for task in finished_tasks:
            if isinstance(task.outcome, Accepted):
                self.lease.count_success(RELAY, timedelta())
            elif signature := getattr(task.outcome, "signature", None):
                outcomes = get_outcomes_by_scope(task.outcome)
                results = {
                    scope: build_result(outcome, task.delivery, settings, idempotent)
                    for scope, outcome in outcomes.items()
                }
                scope = self.lease.record_refusal(RELAY, signature, task.outcome.reply, results)
                task.outcome = outcomes[scope]
        self._last_results = [
            build_result(task.outcome, task.delivery, settings, idempotent) for task in finished_tasks
        ]
        self.repeat_commit()

    def repeat_commit(self):
        self.lease.record_results(self._last_results, [])
