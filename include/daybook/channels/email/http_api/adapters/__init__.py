"""One adapter for each provider's API, in a module named after its relay preset."""

from pkgutil import resolve_name

from daybook.channels.email.http_api.adapter import Adapter

_CLASS_NAMES = {
    "ses": "SesAdapter",
    "sendgrid": "SendGridAdapter",
    "postmark": "PostmarkAdapter",
    "mailgun": "MailgunAdapter",
    "resend": "ResendAdapter",
    "microsoft365": "GraphAdapter",
    "gmail": "GmailAdapter",
}


def load_adapter_class(provider: str) -> type[Adapter]:
    adapter_class: type[Adapter] = resolve_name(f"{__name__}.{provider}:{_CLASS_NAMES[provider]}")
    return adapter_class
