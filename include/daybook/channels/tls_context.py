"""TLS contexts for outgoing connections, cached because loading the trusted certificates is slow."""

import ssl
from functools import lru_cache
from pathlib import Path

# OpenSSL's codes for an expired certificate, and for one issued to another host name or IP address.
_NON_CA_VERIFY_CODES = (10, 62, 64)
_PRIVATE_CA_HINT = "For a private CA, set ca_file in the Connection to its PEM file, even if the system trusts it"


def get_tls_context(ca_file: str | None, verify: bool = True) -> ssl.SSLContext:
    """A changed `ca_file` is loaded again. Raise OSError if it cannot be read."""
    modified_at = Path(ca_file).stat().st_mtime_ns if ca_file else None
    return _load_context(ca_file, modified_at, verify)


def describe_certificate_error(error: ssl.SSLCertVerificationError) -> str:
    cause = f"certificate is not trusted: {error.verify_message}"
    return cause if error.verify_code in _NON_CA_VERIFY_CODES else f"{cause}. {_PRIVATE_CA_HINT}"


@lru_cache(maxsize=8)
def _load_context(ca_file: str | None, _modified_at: int | None, verify: bool) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_file)
    if ca_file:
        # Python 3.13 requires RFC 5280 extensions, such as keyUsage, that many private CAs omit. The chain, the
        # validity period and the host name are still verified.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
