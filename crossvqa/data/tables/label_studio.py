"""The tasks of Label Studio's JSON export, as the rows of its CSV export."""

from typing import Any

from crossvqa.errors import blame


def flattened(record: dict[str, Any], where: str) -> list[dict[str, Any]]:
    """A row for each annotation that was not cancelled. Any other record stays as it is."""
    if not (isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)):
        return [record]
    task = {"id": record.get("id")} | record["data"]
    with blame(where):
        done = (one for one in record["annotations"] if not one.get("was_cancelled"))
        return [task | dict(map(_entered, one["result"])) for one in done] or [task]


def _entered(result: dict[str, Any]) -> tuple[str, Any]:
    value = result.get("value", {})
    given = next((value[key] for key in ("text", "choices", "number") if key in value), None)
    is_one = isinstance(given, list) and len(given) == 1
    return result.get("from_name", ""), given[0] if given and is_one else given
