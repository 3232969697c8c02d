"""Assembles one report's subject, body and attachments, and attaches whatever a truncated block left out."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from daybook.core.content import Content, File, inline_images
from daybook.documents.attachments import AttachmentSet
from daybook.documents.column_selection import get_used_column_indexes
from daybook.documents.document import DisplayContent, Document, Notice, Section, Table
from daybook.documents.document_builder import DocumentBuilder, Medium
from daybook.documents.errors import LayoutMismatchError, format_unknown_name
from daybook.documents.extras import check_extra
from daybook.documents.plain_text import format_plain
from daybook.documents.render_context import RenderContext
from daybook.documents.renderers.csv_renderer import CsvRenderer
from daybook.documents.renderers.document_renderer import DocumentRenderer
from daybook.documents.renderers.encryption import encrypt_pdf, encrypt_workbook
from daybook.documents.renderers.html_pdf_renderer import HtmlPdfRenderer
from daybook.documents.renderers.html_renderer import HtmlRenderer
from daybook.documents.renderers.html_to_text import convert_html_to_text
from daybook.documents.renderers.template_renderer import TemplateRenderer
from daybook.documents.renderers.text_renderer import TextRenderer
from daybook.documents.renderers.xlsx_renderer import XlsxRenderer
from daybook.documents.tables.table_builder import build_raw_table
from daybook.documents.templating.error_messages import build_located_error
from daybook.documents.truncation import Limits, SectionFitter, TableCache, Truncation
from daybook.reports.layout import WORKBOOK_FILE, Attachment, Block
from daybook.reports.model import ReportError, ReportRejected

# Gmail clips at 102 KB, and base64 adds over a third.
MAX_BODY_BYTES = 72_000
MAX_PDF_CELLS = 500_000

_MAX_TEMPLATE_PDF_HTML_BYTES = 1_000_000
_MAX_PASSWORD_BYTES = 127
# Each is tried in turn until the HTML is small enough.
_BODY_LIMITS = (
    Limits(1000, 30, 10_000),
    *(Limits(rows, 30, 300) for rows in (1000, 300, 100, 50, 25, 10)),
    Limits(3, 10, 60),
)
_TEMPLATE_PDF_LIMITS = (Limits(20, 30, 10_000, 10_000), Limits(20, 30, 300, 10_000), Limits(3, 30, 300, 1000))


class _HtmlPage(NamedTuple):
    html: str
    images: Sequence[File]
    document: Document[DisplayContent]
    fitter: SectionFitter


class MessageBuilder:
    """Builds one message, once."""

    def __init__(self, context: RenderContext, max_message_size: int, max_linked_size: int = 0) -> None:
        self._context = context
        self._compiled = context.compiled
        self._max_message_size = max_message_size
        self._builder = DocumentBuilder(context)
        self._table_cache: TableCache = {}
        self._attachments = attachments = AttachmentSet(max_message_size, max_linked_size)
        self._declared = [
            (item, attachments.reserve_name(self._render_name(item), item.extension))
            for item in self._compiled.layout.attachments
        ]
        self._overflow_names: dict[str, str] = {}
        self._pdf_name = ""
        self._pdf_truncations: Sequence[Truncation] = ()
        self._pdf_complete_blocks: Sequence[Block] = ()

    def build_content(self) -> Content:
        for attachment, name in self._declared:
            self._attach_declared_file(attachment, name)
        page, fits = self._fit_page("email", _BODY_LIMITS, MAX_BODY_BYTES)
        self._attach_overflow_files([*self._pdf_truncations, *page.fitter.truncations])
        is_template = bool(self._compiled.email_template) and fits
        if not fits:
            page = self._attach_oversized_body(page)
        return Content(
            self._context.render_subject(),
            convert_html_to_text(page.html) if is_template else TextRenderer().render_document(page.document),
            page.html,
            page.images,
            self._attachments.files,
            [f"{self._pdf_name} is cut. {truncation.message}" for truncation in self._pdf_truncations],
        )

    def _render_name(self, attachment: Attachment) -> str:
        return self._context.render_inline_template(attachment.name) if attachment.name else attachment.file

    def _is_workbook(self, attachment: Attachment) -> bool:
        """A dataset named `report` takes precedence over the workbook of all tables."""
        return attachment.file.lower() == WORKBOOK_FILE and attachment.stem not in self._context.datasets

    def _attach_declared_file(self, attachment: Attachment, name: str) -> None:
        password = self._read_password(attachment)
        if attachment.extension == "pdf":
            self._attach_pdf(name, password)
        elif self._is_workbook(attachment):
            renderer = XlsxRenderer(attachment.file, self._context.formatter)
            try:
                self._attach_document(name, renderer, self._builder.build_workbook(), password)
            except LayoutMismatchError as error:
                raise build_located_error(error, self._compiled.report_files.format_key_location("blocks")) from None
        elif attachment.stem in self._context.datasets:
            self._attach_dataset(attachment, name, (), password)
        else:
            problem = format_unknown_name("dataset", attachment.stem, self._context.datasets)
            raise ReportError(f"{self._compiled.report_files.format_key_location('attachments')}: {problem}")

    def _attach_dataset(
        self, attachment: Attachment, name: str, column_indexes: Sequence[int], password: str | None
    ) -> None:
        table, header = build_raw_table(self._context.datasets[attachment.stem], column_indexes), self._context.header
        if attachment.extension == "csv":
            renderer = CsvRenderer(attachment.delimiter, attachment.decimal)
            self._attach_document(name, renderer, Document(header, [Section(None, table)]), password)
        else:
            workbook = Document[Table | Notice](header, [Section(attachment.stem, table)])
            self._attach_document(name, XlsxRenderer(attachment.file, None), workbook, password)

    def _attach_document[T](
        self, name: str, renderer: DocumentRenderer[T, Iterable[bytes]], document: Document[T], password: str | None
    ) -> None:
        chunks = renderer.render_document(document)
        if password:
            chunks = [(encrypt_pdf if name.endswith(".pdf") else encrypt_workbook)(b"".join(chunks), password)]
        self._attachments.add_file(name, renderer.get_media_type(), chunks)

    def _read_password(self, attachment: Attachment) -> str | None:
        if not attachment.password:
            return None
        password = format_plain(self._context.request.columns.get(attachment.password))
        if not password.strip() or len(password.encode()) > _MAX_PASSWORD_BYTES:
            # The key's value is not quoted: an author may have written the password itself there.
            location = self._compiled.report_files.format_key_location(
                "attachments", self._compiled.layout.attachments.index(attachment)
            )
            raise ReportRejected(
                f"{location}: password must name a tenant column that holds 1 to {_MAX_PASSWORD_BYTES} bytes, and this"
                f" tenant has no such value. {attachment.file} is never sent unencrypted."
            )
        return password

    def _attach_pdf(self, name: str, password: str | None) -> None:
        # A second PDF must not refer to the first for what it cuts.
        self._pdf_complete_blocks = ()
        renderer: DocumentRenderer[DisplayContent, Iterable[bytes]]
        if self._compiled.has_template_pdf:
            page, fits = self._fit_page("pdf", _TEMPLATE_PDF_LIMITS, _MAX_TEMPLATE_PDF_HTML_BYTES)
            if not fits:
                raise ReportRejected(
                    f"report.pdf would be made of over {_MAX_TEMPLATE_PDF_HTML_BYTES // 10**6} MB of HTML."
                    " Show fewer rows, and attach a CSV."
                )
            renderer, document, fitter = (
                HtmlPdfRenderer(inline_images(page.html, page.images)),
                page.document,
                page.fitter,
            )
        else:
            from daybook.documents.renderers.pdf_renderer import PdfRenderer

            renderer, fitter = PdfRenderer(), self._create_fitter(Limits(20, 30, 10_000, MAX_PDF_CELLS))
            sections = fitter.fit_blocks(self._builder.build_blocks("pdf"))
            document = Document(self._context.header, sections, (self._context.window_text,))
        document.truncation_messages = [truncation.message for truncation in fitter.truncations]
        self._attach_document(name, renderer, document, password)
        self._pdf_name, self._pdf_truncations = name, fitter.truncations
        self._pdf_complete_blocks = fitter.complete_blocks

    def _create_fitter(self, limits: Limits) -> SectionFitter:
        return SectionFitter(self._context, self._builder, limits, self._get_attachment_name, self._table_cache)

    def _get_attachment_name(self, block: Block) -> str:
        """Return the name of an attachment that has the whole of `block`, reserving one if none is declared."""
        dataset_name = str(block.dataset)
        for attachment, name in self._declared:
            if attachment.extension != "pdf" and attachment.stem == dataset_name:
                return name
        is_default_table = self._compiled.has_default_tables and not (block.pivot or block.is_chart)
        if is_default_table or (not block.is_chart and block in self._compiled.blocks):
            for attachment, name in self._declared:
                if self._is_workbook(attachment):
                    return name
        if block in self._pdf_complete_blocks:
            return self._pdf_name
        if dataset_name not in self._overflow_names:
            extension = "xlsx" if self._find_protected_attachment() else "csv"
            self._overflow_names[dataset_name] = self._attachments.reserve_name(dataset_name, extension)
        return self._overflow_names[dataset_name]

    def _find_protected_attachment(self) -> Attachment | None:
        return next((attachment for attachment, _ in self._declared if attachment.password), None)

    def _attach_overflow_files(self, truncations: Sequence[Truncation]) -> None:
        """If a declared attachment has a password, these are workbooks with the same password."""
        for dataset_name, name in self._overflow_names.items():
            column_names = self._context.datasets[dataset_name].columns
            blocks = [truncation.block for truncation in truncations if truncation.attachment_name == name]
            if not blocks:
                continue
            indexes = sorted({index for block in blocks for index in get_used_column_indexes(block, column_names)})
            protected = self._find_protected_attachment()
            if protected and (problem := check_extra("encrypted_xlsx")):
                raise ReportError(f"{dataset_name} is too long to show, and is attached encrypted: {problem}")
            attachment = Attachment(file=f"{dataset_name}.{'xlsx' if protected else 'csv'}")
            self._attach_dataset(attachment, name, indexes, self._read_password(protected) if protected else None)

    def _attach_oversized_body(self, page: _HtmlPage) -> _HtmlPage:
        """Attach `page`, and return a body that only says so."""
        context, name = self._context, self._attachments.reserve_name("report", "html")
        html = inline_images(page.html, page.images).encode("ascii", "xmlcharrefreplace")
        self._attachments.add_file(name, "text/html", [html])
        message = context.language.translate_phrase(
            "This report is too long for an e-mail. It is attached as {file}.", file=name
        )
        footer_lines = self._format_footer([file.name for file in self._attachments.files])
        document = Document[DisplayContent](context.header, [Section(None, Notice(message))], footer_lines)
        renderer = HtmlRenderer(context.header, has_custom_blocks=False)
        return self._create_page(renderer.render_document(document), renderer, document, page.fitter)

    def _format_footer(self, attachment_names: Iterable[str]) -> tuple[str, ...]:
        context, names = self._context, ", ".join(dict.fromkeys(attachment_names))
        if not names:
            return (context.window_text,)
        return context.language.translate_phrase("Attached: {files}", files=names), context.window_text

    def _fit_page(self, medium: Medium, limit_steps: Sequence[Limits], max_bytes: int) -> tuple[_HtmlPage, bool]:
        """Return the fullest page of at most `max_bytes`, or else the fullest of all and False."""
        fullest = self._render_page(medium, limit_steps[0])
        if len(fullest.html.encode()) <= max_bytes:
            return fullest, True
        for limits in limit_steps[1:] if fullest.fitter.has_tables else ():
            page = self._render_page(medium, limits)
            if len(page.html.encode()) <= max_bytes:
                return page, True
        return fullest, False

    def _render_page(self, medium: Medium, limits: Limits) -> _HtmlPage:
        context, fitter = self._context, self._create_fitter(limits)

        def get_footer_lines() -> tuple[str, ...]:
            names = [name for _, name in self._declared]
            names += [truncation.attachment_name for truncation in (*self._pdf_truncations, *fitter.truncations)]
            return self._format_footer(names if medium == "email" else ())

        if self._compiled.email_template:
            return self._render_template_page(medium, fitter, get_footer_lines)
        document = Document(context.header, fitter.fit_blocks(self._builder.build_blocks(medium)), get_footer_lines())
        renderer = HtmlRenderer(context.header, has_custom_blocks=bool(self._compiled.blocks))
        return self._create_page(renderer.render_document(document), renderer, document, fitter)

    def _render_template_page(
        self, medium: Medium, fitter: SectionFitter, get_footer_lines: Callable[[], tuple[str, ...]]
    ) -> _HtmlPage:
        renderer = TemplateRenderer(self._context, self._builder, fitter, medium)
        html = renderer.render_html(get_footer_lines, self._max_message_size)
        return self._create_page(
            html, renderer.html_renderer, Document(self._context.header, renderer.sections), fitter
        )

    def _create_page(
        self, html: str, renderer: HtmlRenderer, document: Document[DisplayContent], fitter: SectionFitter
    ) -> _HtmlPage:
        logo = self._context.header.logo
        images = [logo.file, *renderer.images] if logo and logo.file and logo.src in html else renderer.images
        return _HtmlPage(html, images, document, fitter)
