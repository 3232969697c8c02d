"""The paths of a storage destination: no value leaves its directory, and no two reports share a file."""

import itertools
import unicodedata
from datetime import timedelta

import pytest

from daybook.channels.destinations.storage_paths import StoragePaths
from daybook.config.storage_url import parse_storage_url
from tests.channels.messages import DAY, build_message

AWKWARD_IDS = [
    *("a", "A", "a/b", "a%2Fb", "a%2fb", "a\\b", "a_b", "a_", "a__", "a__b", "_b", "a.", "a ", " a", "a~r2", "a\n"),
    *(".", "..", "../a", "/a", "%2E%2E", "a\x00", "a?versionId=1", "a#1", "a*", "[a]", "a::b", "nul", "CON.txt"),
    *("é", "e\u0301", "É", "ß", "ss", "\udc80", "x" * 300, "x" * 301, "界" * 200, ".daybook-1.tmp"),
]


def build_path(template, message, name="items.csv"):
    paths = StoragePaths(parse_storage_url(f"s3://bucket/{template}"))
    return f"{paths.build_directory(message)}/{paths.build_file_name(message, name)}".removeprefix("/")


@pytest.mark.parametrize(
    ("template", "revision", "expected"),
    [
        ("{{ tenant.id }}/{{ report_date }}/{{ report_type }}", 1, "t1/2026-03-10/usage/items.csv"),
        ("{{ tenant.id }}/{{ report_date }}", 1, "t1/2026-03-10/usage__items.csv"),
        ("{{ tenant.id }}/{{ report_date }}", 2, "t1/2026-03-10/usage__items~r2.csv"),
        ("", 1, "t1__2026-03-10__usage__items.csv"),
        ("tenant={{tenant.id}}/in/v{{ revision }}", 2, "tenant=t1/in/v2/2026-03-10__usage__items.csv"),
        (
            "{{ report_date.strftime('%Y/%m') }}/{{ tenant.id | upper }}",
            1,
            "2026/03/T1/t1__2026-03-10__usage__items.csv",
        ),
    ],
)
def test_file_name_has_the_parts_of_the_key_that_the_directory_omits(template, revision, expected):
    assert build_path(template, build_message(revision=revision)) == expected


@pytest.mark.parametrize("tenant_id", AWKWARD_IDS, ids=lambda text: ascii(text[:12]))
def test_tenant_text_is_exactly_one_safe_segment(tenant_id):
    segments = build_path("{{ tenant.id }}/in", build_message(tenant_id), f"{tenant_id}.csv").split("/")

    assert len(segments) == 3
    for segment in segments:
        assert segment == segment.strip(". ") and segment.isprintable()
        assert not set(segment) & set('\\:*?"<>|#[]')
        assert 0 < len(segment.encode()) <= 255
    assert segments[0].lower().partition(".")[0] not in ("nul", "con")


@pytest.mark.parametrize(
    "template",
    [
        "",
        "{{ tenant.id }}",
        "{{ tenant.id }}/{{ report_date }}/{{ report_type }}",
        "{{ tenant.id }}{{ report_type }}",
        "{{ tenant.id | lower }}/{{ report_date.year }}",
        "{{ tenant.name }}/{{ revision }}",
    ],
)
def test_no_two_files_share_a_path(template):
    paths = StoragePaths(parse_storage_url(f"s3://bucket/{template}"))
    keys = itertools.product(AWKWARD_IDS, (DAY, DAY + timedelta(1)), ("b", "B", "_b", "b__c"), (1, 2))
    names = ("c__d.csv", "d.csv", "d~r2.csv")
    messages = [build_message(*key) for key in keys]

    # A store verifies the spelling of a directory, so only file names must differ by more than that.
    files = {
        (paths.build_directory(message), unicodedata.normalize("NFD", paths.build_file_name(message, name)).casefold())
        for message in messages
        for name in names
    }

    assert len(files) == len(messages) * len(names)


@pytest.mark.parametrize(
    ("template", "columns", "expected"),
    [
        ("{{ tenant.partner }}", {"partner": " "}, "the tenant's column partner is empty"),
        ("{{ tenant.partnr }}", {"partner": "p"}, 'no column "partnr". Did you mean partner?'),
        ("{{ tenant.id[5:] }}", {}, "a segment of the path is empty"),
        ("{{ date }}", {}, '"date" is not defined here. Write {{ tenant.<column> }} or {{ report_date }}'),
    ],
)
def test_unusable_value_is_an_error(template, columns, expected):
    with pytest.raises(ValueError) as error:
        build_path(template, build_message(columns=columns))

    assert expected in str(error.value)
