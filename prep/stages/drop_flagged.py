"""The stage `drop_flagged`."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from prep.checks import CHECKS, check_names, measured_on
from prep.checks.base import CTC_FRAME_RATE, CTC_WINDOW, Corpus, Finding
from prep.core import spill
from prep.core.errors import PrepError
from prep.core.settings import as_list
from prep.core.steps import Filter, Outcome, Rejection

_COPIES = "duplicate_audio"


class DropFlagged(Filter):
    """Reject the rows that the report's checks flag. Each row's reason is the name of its check."""

    needs_final_input: ClassVar[bool] = True

    checks: tuple[Annotated[str, Field(examples=CHECKS.names())], ...] = Field(
        min_length=1, description=f"The checks whose rows to reject, out of {', '.join(CHECKS.names())}."
    )
    ctc_frame_rate: PositiveFloat = Field(CTC_FRAME_RATE, description="The model's output frames per second.")
    ctc_window: NonNegativeFloat = Field(CTC_WINDOW, description="The seconds that its first frame takes.")

    @field_validator("checks", mode="before")
    @classmethod
    def _known_names(cls, checks: Any) -> Any:
        try:
            return check_names(map(str, as_list(checks)))
        except PrepError as error:
            raise ValueError(str(error)) from None

    def reads(self) -> Sequence[str]:
        needed = [column for name in self.checks for column in CHECKS[name].needs]
        # Naming the payload makes the message about a wrong order say which stage is missing.
        return tuple(dict.fromkeys([*filter(None, map(measured_on, needed)), *needed]))

    def reads_if_present(self) -> Sequence[str]:
        return tuple(column for name in self.checks for column in CHECKS[name].sharper_with)

    def run(self, rows: pa.Table) -> Outcome:
        corpus = Corpus(rows, self.ctc_frame_rate, self.ctc_window)
        rejections, kept = [], np.ones(len(rows), bool)
        for name in (name for name in self.checks if name != _COPIES):
            finding = CHECKS[name].find(corpus)
            # A leak is mended on its training side, even where other checks apply to all rows.
            mask = finding.droppable(corpus) if CHECKS[name].is_leak else self._chosen(finding, corpus)
            rejections.append(Rejection(mask, name, finding.describe))
            kept &= ~mask
        if _COPIES in self.checks and kept.any():
            rejections.append(self._spare_copies(rows, kept))
        return Outcome(rejections=rejections)

    def _chosen(self, finding: Finding, corpus: Corpus) -> np.ndarray:
        if self.apply_to == "training":
            return finding.droppable(corpus)
        return finding.mask if finding.spared is None else finding.mask & ~finding.spared

    def _spare_copies(self, rows: pa.Table, kept: np.ndarray) -> Rejection:
        """Reject duplicates among the rows that the other checks leave, so that the copy which stays is a good one."""
        corpus = Corpus(spill.filtered(rows, kept))
        finding, mask, places = CHECKS[_COPIES].find(corpus), np.zeros(len(rows), bool), np.cumsum(kept) - 1
        mask[kept] = self._chosen(finding, corpus)
        return Rejection(mask, _COPIES, lambda row: finding.describe(int(places[row])))
