"""Two storage destinations in the test's home directory."""

from daybook.engine.sync import sync_ledger

EXPORTS = "destination:exports"


def define_destinations(site, **settings):
    """Define `exports` and `billing`, which write to directories of those names beside the home directory."""
    destinations = {}
    for name in ("exports", "billing"):
        directory = site.home.parent / name
        directory.mkdir(exist_ok=True)
        url = directory.as_uri() + "/{{ tenant.id }}/{{ report_date }}"
        destinations[name] = {"type": "storage", "url": url}
    site.write_settings(destinations=destinations, **settings)


def set_destinations(site, *names, synced=True):
    site.write_report("usage", destinations=list(names))
    if synced:
        assert sync_ledger(site.open_context()).problems == []


def list_states(site):
    """Return the state of each address's latest revision."""
    return dict(site.list_deliveries("recipient, state"))
