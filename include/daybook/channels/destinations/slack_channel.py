"""Renders the `channel` of a Slack destination."""

import re

from daybook.channels.destinations.message import DestinationMessage
from daybook.config.destinations import TEMPLATE_VARIABLES
from daybook.core.formatting import quote_value
from daybook.reports.tenant_template import TenantTemplate

_CHANNEL_ID = re.compile(r"[CGDZ][A-Z0-9]{1,30}")
_CHANNEL_NAME = re.compile(r"#?([\w.-]{1,80})")


class ChannelTemplate:
    def __init__(self, text: str) -> None:
        self._template = TenantTemplate(text, TEMPLATE_VARIABLES)

    def render_channel(self, message: DestinationMessage) -> str:
        """Return one channel id, or one #name. Raise ValueError."""
        channel = message.render_template(self._template)
        if _CHANNEL_ID.fullmatch(channel):
            return channel
        if match := _CHANNEL_NAME.fullmatch(channel):
            return f"#{match[1].lower()}"
        raise ValueError(f"{quote_value(channel)} is not one channel. Write it like C0123456789 or #name.")
