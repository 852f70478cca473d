"""What `diagnose` returns: the dict of its keys, which also shows itself and lists its rows."""

import base64
import functools
import html
import textwrap
from typing import Any

from crossvqa.diagnosis import findings, gate
from crossvqa.diagnosis.cause_findings import describe_causes
from crossvqa.diagnosis.question_set import QuestionSet
from crossvqa.metrics.intervals import format_interval
from crossvqa.runs.results import StoredAnswers

_MAX_FINDINGS, _WIDTH = 6, 100


class ShownDiagnosis(dict[str, Any]):
    """A diagnosis, with the answers that it follows from."""

    answers: StoredAnswers
    questions: QuestionSet

    @classmethod
    def of(
        cls, result: dict[str, Any], answers: StoredAnswers, questions: QuestionSet
    ) -> "ShownDiagnosis":
        shown = cls(result)
        shown.answers, shown.questions = answers, questions
        return shown

    @functools.cached_property
    def rows(self) -> list[dict[str, Any]]:
        """A record for each question that was put to the model. The table's columns are in it."""
        scores = self.answers.compute_scores(self.questions)
        asked = scores.question_set
        styles = {
            item.id: style for (_, style), items in asked.unfiltered.items() for item in items
        }
        styles |= {item.id: style for (_, style), items in asked.kept.items() for item in items}
        causes = {key: cause["name"] for cause in self["causes"] for key in cause["ids"]}
        rows = []
        for item in (item for item in asked.to_ask if item.id in scores.predictions):
            reply = scores.predictions[item.id]
            row = {
                "id": item.id,
                "source": item.query.image_source,
                "style": styles.get(item.id),
                "image": item.query.image_path,
                "question": item.query.question,
                "answers": list(item.answers),
                "prediction": reply,
                "score": scores.score(item) if item.answers and reply is not None else None,
                "cause": causes.get(item.id),
            }
            rows.append(row | {k: v for k, v in (item.columns or {}).items() if k not in row})
        return rows

    def to_pandas(self) -> Any:
        """Returns the `rows` as a data frame. It needs pandas."""
        import pandas

        return pandas.DataFrame(self.rows)

    def __repr__(self) -> str:
        lines = (textwrap.fill(line, _WIDTH, subsequent_indent="  ") for line in self._summarize())
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        from crossvqa.report import plots  # It loads Matplotlib.

        title, *said = (f"<p>{html.escape(line)}</p>" for line in self._summarize())
        images = (
            f'<img alt="{html.escape(chart.title)}" width="480" style="background: white" '
            f'src="data:image/svg+xml;base64,{base64.b64encode(chart.svg.encode()).decode()}">'
            for chart in plots.draw_drops(self)
        )
        # Or a notebook would set what stands between two dollar signs as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{"".join([title, *images, *said])}</div>'
        )

    def _summarize(self) -> list[str]:
        groups = self["real"] or self["splits"]
        each = (f"{format_interval(one['accuracy'])} on {name}" for name, one in groups.items())
        counts = {key: len(self[key]) for key in ("findings", "warnings")}
        said: list[str | None] = [*gate.describe_gate(self), findings.state_headline(self)]
        for source in findings.list_foreign_sources(self):
            said += [*describe_causes(self, source), findings.describe_traffic(self, source)]
        return [
            f"The accuracy of {self['name']} is {', '.join(each)}.",
            *list(dict.fromkeys(filter(None, said)))[:_MAX_FINDINGS],
            "All {findings} findings and {warnings} warnings are under those keys, and `.rows` has "
            "each question.".format(**counts),
        ]
