"""What the report says first of a model: its finding, the causes, and what to do."""

from typing import Any

from crossvqa.diagnosis import cause_findings, findings
from crossvqa.diagnosis.division import Result
from crossvqa.report.gallery import name_cause_filter


def describe_finding(result: Result) -> dict[str, Any]:
    """Returns the `headline`, the costliest `causes`, and the `remarks` that follow them."""
    causes = [
        {
            **cause,
            "name": cause_findings.name_cause(cause),
            "change": cause_findings.describe_change(cause),
            "filter": name_cause_filter(result["name"], place),
        }
        for place, cause in enumerate(result["causes"], 1)
    ]
    headline, remarks = findings.state_headline(result), list[str | None]()
    for source in findings.list_foreign_sources(result):
        remarks += cause_findings.list_other_advice(result, source)
        remarks.append(findings.describe_traffic(result, source))
    if (more := len(causes) - cause_findings.MAX_SAID) > 0:
        remarks.append(f"The model's results, below, have {more} more of the causes.")
    return {
        "headline": headline,
        "causes": causes[: cause_findings.MAX_SAID],
        "remarks": [remark for remark in remarks if remark and remark != headline],
    }
