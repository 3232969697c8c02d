"""`send_if`, and the validation of `checks` and `skip_if_empty`. No database is needed."""

from dataclasses import replace
from decimal import Decimal

import pytest

from daybook.core.errors import BadInput
from daybook.documents.conditions import Condition
from daybook.reports.model import Dataset, ReportError
from tests.reports.homes import build_report_request, make_builder

DATASETS = {
    "totals": Dataset(("refunds", "rate", "absent", "items"), [(Decimal("120.50"), 0.1, None, 3)]),
    "alerts": Dataset(("level",), []),
}
COLUMNS = {"threshold": "99", "limit": " 1000 ", "off": "FALSE", "on": "yes", "blank": "", "plan": "secret-plan"}
REQUEST = replace(build_report_request("007", "Asia/Tokyo"), columns=COLUMNS, recipient={"floor": "3"})


def evaluate_condition(source):
    return Condition(source, "report.yaml line 2", list(DATASETS)).is_met(REQUEST, DATASETS)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("totals[0].refunds > tenant.threshold", True),
        ("totals[0].refunds > tenant.limit", False),
        ("totals[0].refunds > tenant.threshold * 2", False),
        ("totals[0].refunds > tenant.threshold|float * 1.1", True),
        ("tenant.threshold < totals[0].refunds < tenant.limit", True),
        ("tenant.threshold < tenant.limit", True),
        ("tenant.threshold == 99", True),
        ("tenant.threshold in [98, 99]", True),
        ("tenant.threshold not in [98, 99]", False),
        ("tenant.id == '7'", False),
        ("totals[0].rate == '0.1' and totals[0].refunds == 120.5", True),
        ("totals[0].items == recipient.floor", True),
        ("tenant.off", False),
        ("tenant.off or alerts", False),
        ("tenant.on and totals", True),
        ("not tenant.off and tenant.off == false and tenant.on is true", True),
        ("totals[0].refunds > (tenant.blank or 500)", False),
        ("(totals[0].absent or 0) < 1 and totals[0].absent is none", True),
        ("totals[0].refunds > tenant.other|default(5)", True),
        ("tenant.other is defined", False),
        ("alerts and alerts[0].level > 1", False),
        ("totals|selectattr('refunds', 'gt', tenant.limit)", False),
        ("totals|selectattr('refunds', 'gt', tenant.threshold)", True),
        ("totals|sum(attribute='items') % 2 == 1", True),
        ("report_date >= '2026-08-22' and report_date.isoweekday() == 6 and window_start.hour == 0", True),
        ("datasets['alerts']|length == 0", True),
    ],
)
def test_condition_reads_text_as_the_other_operands_type(source, expected):
    assert evaluate_condition(source) is expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("tenant.treshold", '"treshold" is not defined'),
        ("tenant.treshold is none", '"treshold" is not defined'),
        ("totals[0].refund in []", '"refund" is not defined'),
        ("totals|selectattr('refund')", '"refund" is not defined'),
        ("alerts[0].level > 1", "is not defined"),
        ("alerts|first is none", "is not defined"),
        ("totals[0].absent > 1", "NULL or empty"),
        ("totals[0].refunds > tenant.blank", "NULL or empty"),
        ("totals[0].refunds == tenant.plan", "is used as a number"),
        ("tenant.plan|int > 1", "is used as a number"),
        ("tenant.plan == true", "cannot be read as one"),
        ("totals[0].refunds / 0", "DivisionByZero"),
        ("9 ** (9 ** 9)", "Overflow"),
        ("report_date.weekday", "is a function"),
        ("tenant.__class__.__mro__", "SecurityError"),
    ],
)
def test_condition_error_is_never_false_and_quotes_no_value(source, expected):
    with pytest.raises(ReportError, match=r"^report\.yaml line 2: send_if: ") as raised:
        evaluate_condition(source)
    assert expected in str(raised.value)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("send_if: itmes", 'line 2: send_if: there is no name "itmes"'),
        ("send_if: items >", "line 2: send_if: unexpected"),
        ("send_if: items = 1", "line 2: send_if: "),
        ("send_if: items|lenght", "line 2: send_if: No filter named 'lenght'"),
        ("send_if:", "line 2: send_if: has no value"),
        ("send_if: duplicates\nchecks: [duplicates]", 'there is no name "duplicates"'),
        ("skip_if_empty: itmes", 'line 2: "itmes" is neither true, false nor a dataset'),
        ("skip_if_empty: [items]", "write true, false or the name of one dataset"),
        ("checks: [duplicate]", 'line 2: "duplicate" is not a SQL dataset'),
        ("checks: [items, duplicates]", "has no dataset"),
        ("checks: duplicates\nskip_if_empty: duplicates", "line 3: duplicates is listed in checks"),
        ("checks: duplicates\nattachments: [duplicates.csv]", "line 3: duplicates is listed in checks"),
        ("checks: duplicates\nblocks: [{table: duplicates}]", "line 3: duplicates is listed in checks"),
        ("checks: duplicates\nsubject: '{{ duplicates|length }}'", 'there is no name "duplicates"'),
    ],
)
def test_invalid_rule_is_refused_with_its_line(tmp_path, keys, expected):
    files = {"report.yaml": f"title: Usage\n{keys}", "items.sql": "select 1", "duplicates.sql": "select 1"}
    with pytest.raises(BadInput) as raised:
        make_builder(tmp_path, files)
    assert expected in str(raised.value)


def test_recipient_column_in_send_if_splits_variants(tmp_path):
    files = {"report.yaml": "title: Usage\nsend_if: '{{ recipient.floor > 1 }}'", "items.sql": "select 1"}
    builder, _ = make_builder(tmp_path, files)
    assert builder.get_variant("en", {"floor": "2", "other": "x"}).columns == {"floor": "2"}


def test_templated_source_is_rendered_once_for_its_id_and_batch_key(tmp_path, monkeypatch):
    files = {"report.yaml": "title: Usage\nsource: 'shard_{{ tenant.threshold }}'", "items.sql": "select 1"}
    builder, _ = make_builder(tmp_path, files)
    request = builder.apply_location(REQUEST)
    monkeypatch.delattr("daybook.engine.report_builder.resolve_location")
    assert builder.get_source_id(request) == builder.get_batch_key(request)[0] == "shard_99"
