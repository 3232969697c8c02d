"""Builds one report's typed blocks from its datasets. Each block is built once, whichever outputs display it."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from daybook.documents.column_selection import find_column_problems
from daybook.documents.document import BlockContent, Document, Notice, Paragraphs, Section, Table
from daybook.documents.errors import LayoutMismatchError, format_unknown_name
from daybook.documents.extras import check_extra
from daybook.documents.metrics_builder import build_metrics
from daybook.documents.plain_text import collapse_lines
from daybook.documents.render_context import RenderContext
from daybook.documents.tables.pivot_builder import build_pivot
from daybook.documents.tables.table_builder import build_table
from daybook.documents.templating.error_messages import build_located_error
from daybook.reports.layout import Block
from daybook.reports.model import Dataset, ReportError

type Medium = Literal["email", "pdf"]

EMPTY_PHRASE = "Nothing to report for this period."


class BuiltBlock(NamedTuple):
    """`block_index` is the index in `blocks` of report.yaml, if the block is declared there."""

    block: Block | None
    title: str | None
    content: BlockContent
    block_index: int | None = None


class DocumentBuilder:
    def __init__(self, context: RenderContext) -> None:
        self._context = context
        self._compiled = context.compiled
        self._declared_blocks: dict[int, BuiltBlock] = {}
        self._default_tables: list[BuiltBlock] | None = None

    def build_blocks(self, medium: Medium) -> list[BuiltBlock]:
        """Return the blocks of report.yaml that `medium` displays, or a table per dataset if there are none."""
        compiled = self._compiled
        hides_figures = medium == "email" and compiled.layout.attachment_only
        blocks = [
            self._build_declared_block(index)
            for index, block in enumerate(compiled.blocks)
            if block.only in (None, medium) and (block.text or not hides_figures)
        ]
        if compiled.has_default_tables and not hides_figures:
            return blocks + self._build_default_tables()
        if hides_figures or not blocks:
            phrase = "The figures are in the attachment." if medium == "email" else EMPTY_PHRASE
            blocks.append(self._build_notice(phrase))
        return blocks

    def build_workbook(self) -> Document[Table | Notice]:
        """Return a section per table and pivot, whatever their `only` key says."""
        header, sections = self._context.header, list(self._iter_workbook_sections())
        empty_notice = Notice(header.language.translate_phrase(EMPTY_PHRASE))
        return Document(header, sections or [Section(header.title, empty_notice)])

    def build_block(self, block: Block, title: str | None = None) -> BuiltBlock:
        """Raise LayoutMismatchError. The text of a text block is taken as it is."""
        if block.title:
            title = collapse_lines(self._context.language.translate_label(block.title))
        content = Paragraphs(block.text.strip()) if block.text else self._build_content(block, title)
        if block.dataset:
            self._context.shown_blocks[id(block)] = block, content
        return BuiltBlock(block, title, content)

    def locate_error(self, error: LayoutMismatchError, block_index: int | None) -> ReportError:
        if block_index is None:
            return error
        return build_located_error(error, self._compiled.report_files.format_key_location("blocks", block_index))

    def _iter_workbook_sections(self) -> Iterator[Section[Table | Notice]]:
        compiled = self._compiled
        indexes = [index for index, block in enumerate(compiled.blocks) if block.table or block.pivot]
        blocks = (
            self._build_default_tables() if compiled.has_default_tables else map(self._build_declared_block, indexes)
        )
        for block, title, content, _ in blocks:
            assert isinstance(content, Table | Notice)
            dataset_heading = block and self._context.language.get_heading(str(block.dataset))
            yield Section(title or dataset_heading or self._context.header.title, content)

    def _build_notice(self, phrase: str) -> BuiltBlock:
        return BuiltBlock(None, None, Notice(self._context.language.translate_phrase(phrase)))

    def _build_default_tables(self) -> list[BuiltBlock]:
        if self._default_tables is None:
            datasets, get_heading = self._context.datasets, self._context.language.get_heading
            if any(dataset.rows for dataset in datasets.values()):
                self._default_tables = [
                    self.build_block(_get_table_block(name), get_heading(name)) for name in datasets
                ]
            else:
                self._default_tables = [self._build_notice(EMPTY_PHRASE)]
        return self._default_tables

    def _build_declared_block(self, index: int) -> BuiltBlock:
        if index not in self._declared_blocks:
            block = self._compiled.blocks[index]
            try:
                _, title, content, _ = self.build_block(block)
            except LayoutMismatchError as error:
                raise self.locate_error(error, index) from None
            if block.text:
                content = Paragraphs(self._context.render_inline_template(block.text).strip())
            self._declared_blocks[index] = BuiltBlock(block, title, content, index)
        return self._declared_blocks[index]

    def _build_content(self, block: Block, title: str | None) -> BlockContent:
        context, name = self._context, str(block.dataset)
        if name not in context.datasets:
            raise LayoutMismatchError(format_unknown_name("dataset", name, context.datasets))
        dataset = context.datasets[name]
        if not (dataset.rows and dataset.columns):
            return Notice(context.language.translate_phrase(EMPTY_PHRASE))
        if block.columns or not block.table or block.group_by:
            for _, problem in find_column_problems(block, dataset.columns):
                raise LayoutMismatchError(problem)
        if block.is_chart:
            return self._build_chart(block, dataset, title)
        if block.numbers:
            return build_metrics(block, dataset, context.formatter)
        return (build_table if block.table else build_pivot)(block, dataset, context.formatter)

    def _build_chart(self, block: Block, dataset: Dataset, title: str | None) -> BlockContent:
        if problem := check_extra("charts"):
            raise LayoutMismatchError(problem)
        from daybook.documents.charts.chart_builder import build_chart

        return build_chart(block, dataset, self._context.formatter, self._context.header.palette.chart, title)


@lru_cache(maxsize=1024)
def _get_table_block(dataset_name: str) -> Block:
    return Block(table=dataset_name)
