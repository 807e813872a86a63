"""A recipe's passes as they are found. Each is tried on a copy, so a recipe only names those that work."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from trt_pipeline.errors import InputError
from trt_pipeline.graph.model import Model, all_nodes
from trt_pipeline.records.signature import Signature
from trt_pipeline.records.surgery import PassRecord
from trt_pipeline.surgery.contract import Context
from trt_pipeline.surgery.driver import Surgery, run_passes
from trt_pipeline.surgery.registry import Step

Options = dict[str, Any]


@dataclass(frozen=True)
class Suggestion:
    name: str
    #: `None` for a pass that does not work, which the recipe only mentions.
    options: Options | None
    why: str
    #: If not, the recipe shows it commented out.
    active: bool = True


@dataclass
class Draft:
    #: The model after the passes suggested so far.
    model: Model
    context: Context
    suggestions: list[Suggestion] = field(default_factory=list)
    records: list[PassRecord] = field(default_factory=list)

    @property
    def signature(self) -> Signature:
        return self.context.signature

    def has(self, *ops: str) -> bool:
        return any(node.op in ops for node in all_nodes(self.model.graph))

    def try_pass(self, name: str, options: Options) -> tuple[Model, Surgery]:
        """Raises the pass's own error if it does not work."""
        trial = self.model.copy()
        try:
            return trial, run_passes(trial, [Step.of(name, **options)], self.context)
        except InputError as error:
            raise error.__cause__ or error from None

    def accept(self, tried: tuple[Model, Surgery], why: str, options: Options) -> None:
        self.model, surgery = tried
        self.context = replace(self.context, signature=surgery.signature)
        [record] = surgery.records
        self.records.append(record)
        self.suggestions.append(Suggestion(record.name, options, why))

    def leave_out(self, name: str, why: str, options: Options) -> None:
        self.suggestions.append(Suggestion(name, options, why, active=False))

    def rule_out(self, name: str, error: InputError) -> None:
        why = f"{name} does not work here: {str(error).splitlines()[0]}"
        self.suggestions.append(Suggestion(name, None, why, active=False))

    def copy(self) -> Draft:
        return replace(self, suggestions=list(self.suggestions), records=list(self.records))

    def undo_since(self, earlier: Draft) -> None:
        """Take back the passes that were accepted since, and keep the word on the one that failed."""
        self.model, self.context, self.records = earlier.model, earlier.context, earlier.records
        self.suggestions = [*earlier.suggestions, self.suggestions[-1]]

    def attempt(
        self, name: str, why: str | Callable[[int], str], options: Options | None = None, *, expected: bool = False
    ) -> bool:
        """Suggest the pass if it works. `why` may take its number of rewrites. If `expected`, say why it fails."""
        try:
            tried = self.try_pass(name, options or {})
        except InputError as error:
            if expected:
                self.rule_out(name, error)
            return False
        self.accept(tried, why if isinstance(why, str) else why(len(tried[1].records[0].rewrote)), options or {})
        return True
