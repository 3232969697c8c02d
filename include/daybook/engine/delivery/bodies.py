"""Builds the body of a claim, which may have deliveries to both e-mail and other destinations."""

from daybook.channels.email.composer import Body, Composer, MessageTooLargeError
from daybook.channels.email.mime import MimeTree
from daybook.core.content import Content
from daybook.engine.delivery.tracker import Claim, DeliveryTracker
from daybook.ledger.claim_queries import RELAYS
from daybook.reports.model import ReportRejected


def build_claim_body(claim: Claim, content: Content, composer: Composer, tracker: DeliveryTracker) -> Body:
    """Other destinations need only the digest, so the relay's size limit fails the e-mails alone."""
    if not claim.has_destinations:
        return composer.build_body(content)
    if emails := [task for task in tracker.list_unsent_tasks(claim) if task.delivery.service in RELAYS]:
        try:
            return composer.build_body(content)
        except MessageTooLargeError as error:
            for task in emails:
                tracker.record_outcome(task, ReportRejected(str(error)))
    return Body(content.subject, b"", MimeTree(content).compute_digest(content.subject))
