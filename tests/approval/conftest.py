import pytest

from tests.approval.steps import write_invoice_type


@pytest.fixture
def site(site):
    """`usage` requires approval, and shows the `amount` of the table `invoice_line`. t1 has two recipients."""
    site.sql("create table invoice_line as select unnest(array['t1', 't2']) as tenant_id, 100 as amount")
    write_invoice_type(site)
    site.write_tenants({"tenant_id": "t1", "recipients": "a@x.example, b@x.example"}, "t2")
    return site
