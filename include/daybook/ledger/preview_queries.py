"""What the ledger knows about a report that is previewed."""

from daybook.core.keys import Key
from daybook.ledger.ledger_connection import Ledger
from daybook.ledger.statements import Statements

SQL = Statements("preview")


def list_hold_reasons(ledger: Ledger, key: Key) -> list[str]:
    """Return why the ledger holds back the report's waiting deliveries, such as an anomaly or a watermark."""
    with ledger.begin_transaction():
        return ledger.fetch_column(SQL.list_hold_reasons, key._asdict())
