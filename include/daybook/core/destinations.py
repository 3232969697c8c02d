"""Names of destinations, and the addresses that their deliveries have in the ledger."""

import re

from daybook.core.formatting import quote_value

EMAIL = "email"
_ADDRESS_PREFIX = "destination:"
_NAME_PATTERN = re.compile(r"[a-z][a-z0-9_-]{0,62}")


def validate_destination_name(name: str) -> str:
    """Return `name`, or raise ValueError."""
    if not _NAME_PATTERN.fullmatch(name):
        raise ValueError(
            f"{quote_value(name)} cannot name a destination. Use up to 63 lower-case letters, digits, - and _, "
            "starting with a letter."
        )
    return name


def build_destination_address(name: str) -> str:
    """Return the ledger address of a destination other than `email`. It is also the name of its service."""
    return _ADDRESS_PREFIX + name


def get_destination(address: str) -> str:
    """Return the destination of a ledger address. The SQL function `daybook.get_destination` does the same."""
    is_destination = address.startswith(_ADDRESS_PREFIX) and "@" not in address
    return address.removeprefix(_ADDRESS_PREFIX) if is_destination else EMAIL


def format_address(address: str) -> str:
    """Return `destination exports` for that destination's address. Any other address is unchanged."""
    return address if (destination := get_destination(address)) == EMAIL else f"destination {destination}"
