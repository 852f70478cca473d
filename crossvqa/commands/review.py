"""`review`: people check the splits, on a page of ours or on a crowd platform."""

import logging
from collections.abc import Mapping
from typing import cast

from crossvqa.commands import result_types
from crossvqa.errors import InputError, spell_argument
from crossvqa.review import crowd, traffic, validated
from crossvqa.review.sample import ReviewQueue, draw_sample, find_unanswered, take_turns
from crossvqa.review.verdicts import group_peoples_verdicts
from crossvqa.runs import inputs, results
from crossvqa.runs.finished import FinishedRun, open_run
from crossvqa.runtime import paths, storage
from crossvqa.runtime.paths import PathLike

_log = logging.getLogger(__name__)


def review_splits(
    run: PathLike,
    *,
    sample: int | None = None,
    reviewers: int | None = None,
    blind: bool | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    export: PathLike | None = None,
    verdicts: PathLike | None = None,
    by_model: bool = False,
    serve: bool = True,
    encoding: str | None = None,
) -> result_types.Review:
    """Serves the review page until interrupted, then writes the validated splits.

    Args:
        run: What `run`, `generate` or `diagnose` wrote. The last has only its sources' unanswered
            questions to review.
        sample: Questions from each split or source: 200 at first, and then as last given.
        reviewers: Different people for each question: 3 at first, and then as last given.
        blind: Asks for the reviewer's answer before showing ours, and also collects answers to
            the sources' unanswered questions. False at first, and then as last given.
        host, port: Any but a loopback address is guarded by an access token.
        export: Writes the sample to this CSV file, and does not serve.
        verdicts: Reads this table of verdicts, and does not serve.
        by_model: Marks those verdicts as a model's.
        serve: False only reports.
        encoding: That of the verdicts, if it is not UTF-8.
    """
    finished = open_run(run)
    store, given = finished.store, {"sample": sample, "reviewers": reviewers}
    changes = {name: value for name, value in given.items() if value is not None}
    if any(not 0 < value < 2**31 for value in changes.values()):
        raise InputError("the sample and the number of reviewers must be from 1 to two billion")
    if blind is not None:
        changes["blind"] = blind
    if by_model and not verdicts:
        raise InputError(
            f"{spell_argument('by_model')} says who gave the {spell_argument('verdicts')}, "
            "so it needs them"
        )
    unanswered = find_unanswered(finished.sources)
    settings, read = store.read_settings() | changes, []
    if verdicts:
        known = {pair.id: pair.answers for pairs in finished.pairs.values() for pair in pairs}
        known |= {item.id: [] for items in unanswered.values() for item in items}
        read = crowd.read_verdicts(paths.as_path(verdicts), known, by_model, encoding)
    if not finished.grid:  # It has no answer of ours to show.
        settings["blind"] = True
    asked, size, plans = finished.question_set, settings["sample"], {}
    samples = [draw_sample(items, size) for items in asked.unfiltered.values()]
    if settings["blind"]:
        plans = {name: _find_plan(finished, name) for name in asked.traffic}
        samples += [plan.order(asked.traffic[name])[:size] for name, plan in plans.items()]
        samples += [draw_sample(own, size) for n, own in unanswered.items() if n not in plans]
    queue = take_turns(samples)
    if export or (serve and not verdicts):
        inputs.check_images(finished, queue)
    if export:
        crowd.export_sample(queue, paths.as_path(export))
        _keep_plans(finished, plans)
        _log.info("Wrote %d questions to %s", len(queue), export)
    # The store changes only once nothing is left that could refuse the command.
    if verdicts:
        stored = set(store.read_verdicts())
        store.add(new := [verdict for verdict in read if verdict not in stored])
        _log.info("Read %d verdicts, of which %d are new or changed", len(read), len(new))
    if not (queue or finished.grid):
        _log.info("Nothing to review: the run has no splits, and no question without an answer")
    elif serve and not (export or verdicts):
        from crossvqa.review import server  # It loads FastAPI.

        if not all(item.query.image_path for item in queue):
            raise InputError(f"{finished.folder}: some images have features and no file to show")
        store.configure()  # A run that cannot be written is refused before anyone starts.
        with storage.lock(store.file.parent), server.listen(host, port) as listener:
            store.configure(**changes)
            _keep_plans(finished, plans)
            shared = ReviewQueue(store, queue, settings["reviewers"], bool(settings["blind"]))
            server.serve(shared, host, listener)
    elif changes:
        store.configure(**changes)
    judged = group_peoples_verdicts(store.read_verdicts())
    for split in finished.grid:
        validated.write_validated(split, finished.pairs[split.name], judged)
    for name, items in unanswered.items():
        validated.write_answers(store.file.with_name(f"answers_{name}.csv"), items, judged)
    return cast(result_types.Review, finished.tabulate_reviews())


def _find_plan(run: FinishedRun, source: str) -> traffic.Plan:
    """Answers that were collected before there was a plan came from one stratum."""
    if plan := run.read_plan(source):
        return plan
    if any(verdict.id.rpartition("-")[0] == source for verdict in run.store.read_verdicts()):
        return traffic.Plan()
    stored = results.read_current_answers(run).values()
    scores = [one.compute_scores(run.question_set) for one in stored]
    return traffic.make_plan(run.question_set.traffic[source], scores)


def _keep_plans(run: FinishedRun, plans: Mapping[str, traffic.Plan]) -> None:
    for source, plan in plans.items():
        if not run.read_plan(source):
            traffic.write_plan(run.store.file.parent, source, plan)
