"""The input of a destination's transport."""

from dataclasses import dataclass

from daybook.core.content import Content
from daybook.core.keys import Key
from daybook.reports.model import ReportRequest
from daybook.reports.tenant_template import TenantTemplate, get_tenant_variables


@dataclass(frozen=True, slots=True)
class DestinationMessage:
    """One revision of one report. `delivery_id` is the same on every retry, and differs after a resend."""

    delivery_id: str
    report_type: str
    revision: int
    request: ReportRequest
    content: Content
    is_corrected: bool = False

    @property
    def key(self) -> Key:
        return Key(self.request.tenant_id, self.request.report_date, self.report_type)

    def render_template(self, template: TenantTemplate) -> str:
        """Render a `url` segment or a `channel`. Raise ValueError."""
        return template.render_text(
            get_tenant_variables(self.request),
            report_date=self.request.report_date,
            first_date=self.request.first_date,
            report_type=self.report_type,
            revision=self.revision,
        )
