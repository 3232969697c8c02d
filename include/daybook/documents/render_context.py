"""The state that all outputs of one tenant's report share: its language, its brand and its template variables."""

from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any

from daybook.core.scheduling.calendars import MONTHS_PER_PERIOD, count_whole_months
from daybook.core.scheduling.timezones import get_zone
from daybook.documents.branding import build_palette, load_logo, read_tenant_override
from daybook.documents.compiled_layout import CompiledLayout
from daybook.documents.document import BlockContent, Header
from daybook.documents.i18n.language import Language
from daybook.documents.i18n.value_formatter import ValueFormatter
from daybook.documents.plain_text import collapse_lines, replace_control_characters, truncate_text
from daybook.documents.templating.environment import FORMATTER_VARIABLE
from daybook.documents.templating.error_messages import build_located_error
from daybook.documents.templating.records import Rows, build_record
from daybook.reports.layout import Block
from daybook.reports.model import Datasets, ReportRequest

_MAX_TENANT_NAME_LENGTH = 200


@lru_cache(maxsize=1024)
def _format_window(language: Language, zone_name: str, *timestamps: float) -> str:
    start, end = language.dates.format_datetimes([datetime.fromtimestamp(t, get_zone(zone_name)) for t in timestamps])
    return language.translate_phrase("From {start} to {end} ({zone})", start=start, end=end, zone=zone_name)


def _format_period_name(request: ReportRequest, language: Language) -> str:
    """A period that a calendar change extended or shortened is named by its dates."""
    month_count = count_whole_months(request.first_date, request.report_date)
    if (request.schedule, month_count) in MONTHS_PER_PERIOD.items():
        return language.dates.format_months(request.first_date, month_count, request.fiscal_year_start_month)
    return language.dates.format_period(request.first_date, request.report_date)


class RenderContext:
    def __init__(
        self, compiled: CompiledLayout, request: ReportRequest, datasets: Datasets, language: Language
    ) -> None:
        layout = compiled.layout
        self.compiled = compiled
        self.request = request
        self.datasets = datasets
        self.language = language
        # Each block of a dataset that an output displays, keyed by its identity.
        self.shown_blocks: dict[int, tuple[Block, BlockContent]] = {}
        self.formatter = ValueFormatter(request, language)
        self.header = Header(
            truncate_text(collapse_lines(request.name), _MAX_TENANT_NAME_LENGTH),
            collapse_lines(language.translate_label(layout.title)),
            _format_period_name(request, language),
            language,
            read_tenant_override(request, "color", build_palette, build_palette(layout.color)),
            read_tenant_override(
                request, "logo", lambda name: load_logo(name, compiled.report_files.files), compiled.logo
            ),
        )
        self.window_text = _format_window(
            language, request.timezone, request.window_start.timestamp(), request.window_end.timestamp()
        )
        if request.first_date != request.report_date:
            self.window_text = f"{self.header.period} · {self.window_text}"

    def render_subject(self) -> str:
        if source := self.compiled.layout.subject:
            return collapse_lines(self.render_inline_template(source))
        request, header = self.request, self.header
        is_one_day = request.first_date == request.report_date
        period = self.language.dates.format_date(request.report_date) if is_one_day else header.period
        return f"{header.tenant_name}: {header.title}, {period}"

    def render_inline_template(self, source: str) -> str:
        """Render a subject, text block or file name of report.yaml, in the tenant's language."""
        translated = self.language.translate_phrase(source)
        if not (inline := self.compiled.inline_templates.get(translated)):
            # `source` equals a built-in phrase, whose translation contains no Jinja.
            return translated
        try:
            return replace_control_characters(inline.template.render(self.template_variables))
        except Exception as error:
            raise build_located_error(
                error, self.compiled.report_files.format_key_location(*inline.path), [translated]
            ) from None

    @cached_property
    def template_variables(self) -> dict[str, Any]:
        request, layout = self.request, self.compiled.layout
        identity = {"id": request.tenant_id, "tenant_id": request.tenant_id, "name": request.name}
        tenant = {**request.columns, **identity, "timezone": request.timezone, "locale": request.locale}
        datasets = {} if layout.attachment_only else {name: Rows(dataset) for name, dataset in self.datasets.items()}
        return {
            **datasets,
            "datasets": build_record(datasets),
            "tenant": build_record(tenant),
            "recipient": build_record(request.recipient),
            "report_date": request.report_date,
            "first_date": request.first_date,
            "window_start": self.formatter.convert_to_local(request.window_start),
            "window_end": self.formatter.convert_to_local(request.window_end),
            "title": self.header.title,
            "period": self.header.period,
            "translate": self.language.translate_phrase,
            FORMATTER_VARIABLE: self.formatter,
        }
