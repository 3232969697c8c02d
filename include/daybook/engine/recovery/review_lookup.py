"""Settles reviews by asking the API of the relay that got the message. A message that is not found stays in review."""

import logging
import time
from datetime import timedelta

from daybook.channels.email.events import DeliveryEvent
from daybook.channels.email.headers import encode_address
from daybook.channels.email.relay_accounts import RelayAccount
from daybook.channels.outcomes import Outage
from daybook.engine.context import AppContext
from daybook.engine.recovery.reconcile import reconcile_events
from daybook.ledger import review_lookup_queries

_MAX_LOOKUPS_PER_SWEEP = 200
_MAX_SECONDS_PER_SWEEP = 15
_REQUEST_TIMEOUT = timedelta(seconds=10)
# Between the ledger's clock and the provider's.
_MAX_CLOCK_SKEW = timedelta(minutes=1)

log = logging.getLogger(__name__)


def settle_reviews(context: AppContext, service: str, account: RelayAccount) -> list[str]:
    """Look up the due reviews of one relay, until its first failure. Return that failure as a warning."""
    ledger, settings = context.ledger, account.settings
    if not settings.relay:
        return []
    review_lookup_queries.delete_unused_lookups(ledger)
    reviews = review_lookup_queries.list_due_reviews(ledger, service, _MAX_LOOKUPS_PER_SWEEP)
    if not reviews or not (relay := account.get_relay(context.connections)).api:
        return []
    from daybook.channels.email.http_api.message_lookup import MessageQuery, find_message, supports_lookup

    if not supports_lookup(relay):
        return []
    sender_domain = encode_address(settings.sender.email).rpartition("@")[2]
    deadline = time.monotonic() + _MAX_SECONDS_PER_SWEEP
    for review in reviews:
        # Postponed first, so that a review whose lookup always fails cannot block the others.
        review_lookup_queries.postpone_lookup(ledger, review)
        recipient = encode_address(settings.redirect_to.email if settings.redirect_to else review.email)
        message_id = f"<{review.token}@{sender_domain}>"
        query = MessageQuery(review.token, recipient, message_id, review.sending_at - _MAX_CLOCK_SKEW)
        result = find_message(relay, query, min(_REQUEST_TIMEOUT, settings.delivery.timeout))
        if isinstance(result, Outage):
            if result.retry_after:
                review_lookup_queries.postpone_relay(ledger, service, result.retry_after)
            return [f"Looking up reviews with the Connection {account.conn_id} failed: {result.reply}"]
        if result:
            event = DeliveryEvent("accepted", review.token, result.relay_id, recipient, None, result.reply)
            reconcile_events(context, [event])
            log.info("The review of the delivery %s is settled: %s", review.token, result.reply)
        if time.monotonic() >= deadline:
            break
    return []
