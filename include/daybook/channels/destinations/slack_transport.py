"""The transport that posts a report's headline numbers, charts and files as one Slack message."""

import time
from datetime import timedelta
from typing import Any

from daybook.channels.destinations.message import DestinationMessage
from daybook.channels.destinations.slack_api import SlackApi, SlackError
from daybook.channels.destinations.slack_blocks import MAX_FILES, build_blocks, build_title, select_files
from daybook.channels.destinations.slack_channel import ChannelTemplate
from daybook.channels.outcomes import Accepted, Deferred, Outage, Outcome, Refused, Unknown, sanitize_reply
from daybook.config.connections import ConnectionFields
from daybook.config.destinations import SlackSettings
from daybook.core.errors import DaybookError

# Limits how long a renamed channel keeps its old name here, and how often the channels are listed.
_CHANNEL_CACHE_SECONDS = 60
_MAX_CHANNEL_PAGES = 500


class SlackTransport:
    """`prepare_message` uploads the files, which stay invisible. `send_message` makes the one request that posts."""

    def __init__(self, settings: SlackSettings, fields: ConnectionFields, timeout: timedelta) -> None:
        self._channel_template = ChannelTemplate(settings.channel)
        self._api = SlackApi(settings.connection, fields, timeout)
        self._channel_ids: dict[str, str] = {}
        self._channels_expire_at = float("-inf")
        self._channel = ""
        self._prepared_call: tuple[str, dict[str, Any]] | None = None
        self.is_usable = True

    def prepare_message(self, message: DestinationMessage) -> Outcome | None:
        self._prepared_call = None
        try:
            self._channel = self._render_channel(message)
            call = self._build_call(message)
            self._api.open_connection()
        except SlackError as error:
            if isinstance(outcome := error.outcome, Unknown):
                # Nothing was posted. One file may be the cause.
                reply = f"Preparing the Slack message failed: {outcome.reply}"
                return Outage(reply, signature="upload", if_isolated=Deferred(reply))
            return outcome
        self._prepared_call = call
        return None

    def send_message(self, message: DestinationMessage, next_message: DestinationMessage | None = None) -> None:
        call, self._prepared_call = self._prepared_call, None
        if call is None:
            raise ValueError("send_message requires the message that was passed to prepare_message.")
        self._api.send_call(*call)

    def read_outcome(self) -> Outcome:
        try:
            self._api.read_result()
        except SlackError as error:
            return error.outcome
        return Accepted(f"Slack accepted the message for {self._channel}.")

    def close_connection(self) -> None:
        self.is_usable = False
        self._api.close_connection()

    def check_access(self) -> str:
        try:
            result = self._api.call_method("auth.test", {})
        except SlackError as error:
            raise DaybookError(str(error)) from None
        return sanitize_reply(f"the token is valid for the workspace {result.get('team')}; nothing was posted")

    def _render_channel(self, message: DestinationMessage) -> str:
        try:
            return self._channel_template.render_channel(message)
        except ValueError as error:
            raise SlackError(Refused(sanitize_reply(f"channel: {error}"))) from None

    def _build_call(self, message: DestinationMessage) -> tuple[str, dict[str, Any]]:
        files, blocks = select_files(message), build_blocks(message)
        if not files:
            no_parsing = dict.fromkeys(("mrkdwn", "link_names", "unfurl_links", "unfurl_media"), False)
            arguments = {"channel": self._channel, "text": build_title(message), "blocks": blocks, "parse": "none"}
            return "chat.postMessage", arguments | no_parsing
        if len(files) > MAX_FILES:
            raise SlackError(Refused(f"The report has {len(files)} attachments. A Slack message takes {MAX_FILES}."))
        channel_id = self._get_channel_id(self._channel)
        uploads = [{"id": self._api.upload_file(file)} for file in files]
        return "files.completeUploadExternal", {"channel_id": channel_id, "files": uploads, "blocks": blocks}

    def _get_channel_id(self, channel: str) -> str:
        """files.completeUploadExternal takes no name."""
        if not channel.startswith("#"):
            return channel
        if time.monotonic() >= self._channels_expire_at:
            self._channel_ids = self._list_channels()
            self._channels_expire_at = time.monotonic() + _CHANNEL_CACHE_SECONDS
        if channel not in self._channel_ids:
            raise SlackError(Refused(f"channel: the app is not in a channel named {channel}. Invite it there."))
        return self._channel_ids[channel]

    def _list_channels(self) -> dict[str, str]:
        channel_ids: dict[str, str] = {}
        arguments = {"types": "public_channel,private_channel", "exclude_archived": True, "limit": 200}
        for _ in range(_MAX_CHANNEL_PAGES):
            try:
                page = self._api.call_method("users.conversations", arguments)
                channel_ids |= {f"#{channel['name']}": channel["id"] for channel in page["channels"]}
                arguments["cursor"] = page.get("response_metadata", {}).get("next_cursor")
            except (KeyError, TypeError, AttributeError):
                raise SlackError(Outage("users.conversations returned no list of channels.")) from None
            except SlackError as error:
                if error.code != "missing_scope":
                    raise
                # The tenants that have a channel id are not affected.
                reply = "channel: a name needs the scopes channels:read and groups:read. Add them, or use its id."
                raise SlackError(Refused(reply)) from None
            if not arguments["cursor"]:
                break
        return channel_ids
