import base64

import pytest
from fastapi.testclient import TestClient

from daybook.engine.api_calls.tokens import create_token
from daybook.web.api import create_api
from tests.approval.steps import KEY, list_amounts, list_held, set_amount
from tests.engine.sending import deliver_due, plan_and_deliver
from tests.installation import DAY

URL = "/api/v1/approvals"


def open_client(site, scope):
    _, secret = create_token(site.open_context(), "billing", scope)
    app = create_api(lambda actor: site.open_context(actor, "api"))
    return TestClient(app, headers={"Authorization": f"Bearer {secret}"})


@pytest.fixture
def client(site):
    plan_and_deliver(site)
    return open_client(site, "approvals")


def test_a_listed_content_is_read_and_approved_by_its_id(site, client):
    listing = client.get(URL, params={"tenant_id": "t1"}).json()
    [report] = listing["reports"]
    assert (listing["total"], report["key"], report["subject"]) == (1, KEY, "content")
    content = client.get(f"{URL}/{report['id']}").json()
    assert [(figure["value"], figure["previous_value"]) for figure in content["figures"]] == [(100, 99)]
    assert b"100" in base64.b64decode(content["attachments"][0]["data"])
    body = {"decision": "approve", "reason": "Checked.", "ids": [report["id"]]}

    assert client.post(URL, json=body).json()["delivery_count"] == 2

    assert client.post(URL, json=body).json()["error"] == "changed"
    assert client.get(f"{URL}/{report['id']}").status_code == 404
    deliver_due(site)
    assert list_amounts(site) == [("a@x.example", 100), ("b@x.example", 100)]
    assert site.sql("select actor from daybook.event where kind = 'approved'") == [("token 1 (billing)",)]


def test_a_decision_by_filters_needs_the_digest_of_a_current_preview(site, client):
    body = {"decision": "approve", "reason": "Checked.", "report_date": str(DAY)}
    assert client.post(URL, json=body).status_code == 422
    digest = client.post(f"{URL}/preview", json=body).json()["digest"]
    set_amount(site, 200)
    client.post(URL, json={"decision": "rerender", "reason": "Late data.", "ids": [list_held(site)[0].id.hex]})
    deliver_due(site)

    assert client.post(URL, json=body | {"expected_digest": digest}).status_code == 409

    digest = client.post(f"{URL}/preview", json=body).json()["digest"]
    assert client.post(URL, json=body | {"expected_digest": digest}).json()["report_count"] == 2


def test_another_scope_and_invalid_input_are_refused(site, client):
    assert open_client(site, "trigger").get(URL).status_code == 403
    for params in ({"tenant_id": "t\0"}, {"report_type": "x\0"}, {"report_date": "soon"}, {"offset": "-1"}):
        assert client.get(URL, params=params).status_code == 422
    assert client.get(f"{URL}/nonsense").status_code == 422
    assert client.post(f"{URL}/preview", json={"decision": "approve", "reason": "All."}).status_code == 422
