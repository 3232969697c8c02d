"""The entry point of the package: from one tenant's datasets to a subject, a body and attachments."""

import traceback
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from daybook.core.content import Content
from daybook.documents.compiled_layout import CompiledLayout
from daybook.documents.figures import list_figures
from daybook.documents.i18n.language import Language
from daybook.documents.layout_checks import find_layout_problems
from daybook.documents.message_builder import MessageBuilder
from daybook.documents.render_context import RenderContext
from daybook.documents.shown_data import ShownDataEncoder
from daybook.reports.data_hash import hash_datasets
from daybook.reports.layout import Layout
from daybook.reports.layout_columns import KeyPath
from daybook.reports.model import Datasets, ReportError, ReportRequest
from daybook.reports.report_files import ReportFiles


class Renderer:
    """One per report type. Raises BadInput for errors that need no data. `datasets` is None if report.py adds more."""

    def __init__(
        self,
        layout: Layout,
        directory_name: str,
        files: Mapping[str, bytes],
        datasets: Sequence[str] | None,
        max_message_size: int,
        include_data: bool = False,
        max_linked_size: int = 0,
    ) -> None:
        self._compiled = CompiledLayout(layout, ReportFiles(directory_name, files), datasets)
        self._max_message_size = max_message_size
        self._max_linked_size = max_linked_size
        self._data_encoder = ShownDataEncoder(self._compiled) if include_data else None
        self._get_language = lru_cache(maxsize=256)(partial(Language, labels=layout.labels))

    def find_problems(
        self, columns: Mapping[str, Sequence[str]], request: ReportRequest | None = None
    ) -> list[tuple[KeyPath, str]]:
        """Return each error with its path in report.yaml. One in a template has no path, and names its own line.

        With a `request`, a money column is also checked against that tenant's currency.
        """
        return list(find_layout_problems(self._compiled, columns, request))

    def render_content(self, request: ReportRequest, datasets: Datasets) -> Content:
        """Raise ReportError, or ReportRejected for a limit. Thread-safe."""
        try:
            context = RenderContext(self._compiled, request, datasets, self._get_language(request.locale))
            return replace(
                MessageBuilder(context, self._max_message_size, self._max_linked_size).build_content(),
                figures=list_figures(context),
                row_counts={name: len(dataset.rows) for name, dataset in datasets.items()},
                data_hash=hash_datasets(datasets),
                data=self._data_encoder.encode_data(context) if self._data_encoder else None,
            )
        except ReportError:
            raise
        except Exception as error:
            # A library's own message may quote a value.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            raise ReportError(
                f"{self._compiled.report_files.name} could not be rendered: {type(error).__name__} in {frame.name}"
                f" ({Path(frame.filename).name} line {frame.lineno}). Look for an unusual value in its datasets."
            ) from None
