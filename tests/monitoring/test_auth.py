"""Tokens, limits and outages, for every route."""

import re

from daybook.channels.email.download_links import LINK_LENGTH
from daybook.web.api import create_api
from tests.installation import DAY

REPORT = f"/api/v1/reports/t1:{DAY}:usage"
SCOPES = {
    "/api/v1/reports": "trigger",
    "/api/v1/events": "events",
    "/metrics": "metrics",
    "/api/v1/watermarks": "watermarks",
    "/api/v1/approvals": "approvals",
}
PUBLIC = {"/api/docs", "/api/openapi.json"}


def iter_routes():
    for route in create_api(None).routes:
        link = "0" * LINK_LENGTH if route.path.startswith("/files/") else f"{'0' * 32}.{'0' * 32}"
        path = re.sub(r"\{[^}]+\}", "ses", route.path.replace("{link}", link))
        scope = next((scope for prefix, scope in SCOPES.items() if path.startswith(prefix)), None)
        for method in route.methods:
            yield method, path, scope


def test_without_credentials_only_the_reference_opens(site, api):
    statuses = {
        (method, path): api.request(method, path, content=b"{").status_code for method, path, _ in iter_routes()
    }

    assert len(statuses) == 15
    for (_, path), status in statuses.items():
        assert status == (200 if path in PUBLIC else 404 if path.startswith(("/unsubscribe/", "/files/")) else 401), (
            path
        )


def test_a_token_does_only_its_scope_and_only_from_the_header(site, api, token):
    secrets = {scope: token(scope) for scope in SCOPES.values()}
    for method, path, scope in iter_routes():
        if scope is None:
            continue
        for other in secrets.keys() - {scope}:
            assert api.request(method, path, headers={"Authorization": f"Bearer {secrets[other]}"}).status_code == 403
        in_url = dict.fromkeys(("token", "access_token"), secrets[scope])
        assert api.request(method, path, params=in_url).status_code == 401
        for invalid_header in (b"Bearer daybook_" + b"0" * 64, b"Bearer", b"Basic !", b"Basic /w==", b"Bearer \xff"):
            assert api.request(method, path, headers={"Authorization": invalid_header}).status_code == 401
    assert api.get(REPORT, auth=("daybook", secrets["trigger"])).status_code == 401


def test_a_token_is_shown_once_stored_hashed_and_rotated_without_a_gap(site, api):
    old, new = (site.run_command("token", "create", "cron", "--scope", "trigger").stdout.strip() for _ in range(2))

    def fetch_statuses():
        return [api.get(REPORT, headers={"Authorization": f"Bearer {secret}"}).status_code for secret in (old, new)]

    assert fetch_statuses() == [404, 404]
    assert "Give one of their ids: 1, 2." in site.run_command("token", "revoke", "cron", status=2).stderr
    site.run_command("token", "revoke", 1)
    assert fetch_statuses() == [401, 404]
    listing = site.run_command("token", "list").stdout
    assert "revoked" in listing.splitlines()[0] and "last used" in listing.splitlines()[1]
    stored = str(site.sql("select t::text from daybook.api_token t"))
    assert not any(secret[-64:] in listing + stored for secret in (old, new))
    assert 'no scope "admin"' in site.run_command("token", "create", "cron", "--scope", "admin", status=2).stderr


def test_the_rate_is_a_tokens_total_over_all_servers(site, serve, bearer):
    site.write_settings(api={"requests_per_minute": 4})
    servers, headers = [serve(), serve()], bearer("trigger")

    responses = [servers[n % 2].get(REPORT, headers=headers) for n in range(6)]

    assert [response.status_code for response in responses] == [404] * 4 + [429] * 2
    assert servers[0].get(REPORT, headers=bearer("trigger")).status_code == 404
    seconds = int(responses[-1].headers["Retry-After"])
    assert 1 <= seconds <= 15
    site.sql("update daybook.api_use set full_at = full_at - make_interval(secs => %s)", [seconds])
    assert [servers[1].get(REPORT, headers=headers).status_code for _ in range(2)] == [404, 429]


def test_a_body_over_the_limit_is_refused_declared_or_chunked(site, api, bearer):
    site.write_settings(api={"max_body_size": "2kB"})
    for path, scope in (("/api/v1/reports", "trigger"), ("/api/v1/events/ses", "events")):
        bodies = b" " * 2001, iter([b" " * 1000] * 3), b" " * 2000
        statuses = [api.post(path, content=body, headers=bearer(scope)).status_code for body in bodies]
        assert statuses == [413, 413, 422]


def test_a_ledger_role_without_a_privilege_is_503(site, serve, bearer, caplog):
    headers = bearer("trigger")

    def open_context_without_privileges(actor):
        context = serve.open_context(actor)
        # A predefined role that can read every table and write none.
        context.ledger.execute_statement("set role pg_read_all_data")
        return context

    response = serve(open_context=open_context_without_privileges).get(REPORT, headers=headers)

    assert (response.status_code, response.headers["Retry-After"]) == (503, "30")
    assert "permission denied" in caplog.text and "permission denied" not in response.text


def test_a_ledger_that_is_down_is_503_and_its_address_stays_in_the_log(site, serve, token, free_tcp_port, caplog):
    secrets = {scope: token(scope) for scope in SCOPES.values()}
    site.env["AIRFLOW_CONN_DAYBOOK_LEDGER"] = f"postgres://daybook@127.0.0.1:{free_tcp_port}/ledger"
    contexts = [site.open_context() for _ in iter_routes()]
    api = serve(open_context=lambda _: contexts.pop())

    for method, path, scope in iter_routes():
        if path not in PUBLIC:
            response = api.request(method, path, headers={"Authorization": f"Bearer {secrets.get(scope)}"})
            assert (response.status_code, response.headers["Retry-After"]) == (503, "30")
            assert str(free_tcp_port) not in response.text
    assert str(free_tcp_port) in caplog.text
