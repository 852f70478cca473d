"""`study`: one of the papers' experiments, or the fidelity of a grid, on a finished run."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from crossvqa.chat import accelerators, specs
from crossvqa.chat.cache import CachedModel, find_replies
from crossvqa.chat.interface import ChatSettings, Spec
from crossvqa.chat.queries import ModelUnderTest
from crossvqa.commands import result_types
from crossvqa.diagnosis.question_set import QuestionSet, ask_items
from crossvqa.errors import InputError, list_some, spell_argument
from crossvqa.metrics.accuracy import check_rule
from crossvqa.report.studies import draw_fidelity
from crossvqa.runs import answering, inputs, results
from crossvqa.runs.finished import FinishedRun
from crossvqa.runtime import servers, storage
from crossvqa.runtime.paths import PathLike
from crossvqa.studies.fidelity import PanelModel, select_questions, study_fidelity

STUDIES = ("generator", "polarity", "adaptation", "fidelity")


@servers.stop_afterwards()
def study(
    name: str,
    run: PathLike,
    *,
    rows: Sequence[str] = (),
    models: Sequence[Spec] = (),
    max_images: int | None = None,
    base_url: str | None = None,
    api_key_env: str | None = None,
    rule: str | None = None,
    gin_files: Sequence[PathLike] = (),
    gin_bindings: Sequence[str] = (),
    gin_search_paths: Sequence[PathLike] = (),
) -> result_types.Study:
    """Measures a paper's table, or how far a grid can be trusted, under `run/studies/name`.

    Args:
        name: `generator`, `polarity` or `adaptation`, which train the rows of a table; or
            `fidelity`.
        run: A finished run, whose data and settings the study takes.
        rows: Only these of a table, by name.
        models: The panel of `fidelity`: each as for `diagnose`, or the name of a stored result.
            By default, every stored result.
        max_images, base_url, api_key_env, rule: For `fidelity`, as for `diagnose`.
        gin_files, gin_bindings, gin_search_paths: Change the settings, as in `TRAIN_STEPS = 500`.

    Returns:
        What the study's `results.json` holds. A table has `home`, and `rows`, each with its
        `name`, our `figures` and the `paper`'s on the same scales.

    Keys:
        generator: `steps`; each row's `pre_training`, `controls`, `steps`, `predicted` (by source,
            the figures with predicted controls), and the counts `openings` and `categories`;
            `divergence` (Table 6); and `examples`, with `invented_questions` and
            `invented_answers` (Table 9) and `pre_training` (Figure 4).
        adaptation: Each row's `real` (by source, on its own questions), `comparisons` with
            `ViLBERT` and `question_only`, chosen `margin`, second `source`, and `auxiliary` head's
            `accuracy` and `chance`; `splits` (`raw` or `validated`); `pre_training`; and
            `left_out`, from row to reason.
        polarity: `differences` between rows, paired by image and seed; `confusion` (Table II);
            `distribution` (Figure 1); and `coverage` (Figure 7), with each answer's `mentions` in
            polar questions and `matched_percent`.
        fidelity: `cells`, each with `model`, `source`, the accuracies `generated` and `real`,
            their difference `error`, the counts of questions and `failed`; over those, `spearman`
            (None under four cells), `mean_absolute_error`, `bias` (generated minus real) and
            `noise` (the error that sampling alone leaves); the same `by_source`; `own_cells` and
            `own`, for models that wrote, checked or filtered the pairs; `writer`, `rule`,
            `warnings` and `plot`.
    """
    if name not in STUDIES:
        raise InputError(f"unknown study {name!r}; there are {list_some(STUDIES)}")
    if name == "fidelity":
        if rows or gin_files or gin_bindings:
            raise InputError(
                "`fidelity` trains nothing, "
                f"so it takes no {spell_argument('rows')} or gin settings"
            )
        check_rule(rule)
        asked = _Panel(models, max_images, ChatSettings(base_url, api_key_env), rule)
        return _run_fidelity(FinishedRun(run), asked)
    if models or max_images or base_url or api_key_env or rule:
        first = ", ".join(map(spell_argument, ("models", "max_images", "base_url")))
        raise InputError(f"only `fidelity` takes {first} and {spell_argument('rule')}")
    # These load TensorFlow.
    from crossvqa.studies.adaptation import study_adaptation
    from crossvqa.studies.experiment import Experiment
    from crossvqa.studies.generator import study_generator
    from crossvqa.studies.polarity import study_polarity

    of_papers = {
        "generator": study_generator,
        "polarity": study_polarity,
        "adaptation": study_adaptation,
    }
    finished = FinishedRun(run)
    result = of_papers[name](
        Experiment(name, finished, rows, gin_files, gin_bindings, gin_search_paths)
    )
    inputs.record_study(finished, name)
    return result


@dataclasses.dataclass(frozen=True)
class _Panel:
    """The models of a fidelity study, and how they are asked and scored."""

    models: Sequence[Spec]
    max_images: int | None
    settings: ChatSettings
    rule: str | None


def _run_fidelity(run: FinishedRun, asked: _Panel) -> dict[str, Any]:
    if asked.max_images is not None and asked.max_images <= 0:
        raise InputError(f"{spell_argument('max_images')} must be above 0")
    questions, stored = select_questions(run, asked.max_images), results.read_current_answers(run)
    chosen = [asked.models] if isinstance(asked.models, str) else asked.models or list(stored)
    if not chosen:
        raise InputError(
            f"{run.folder}: no model has been diagnosed yet; "
            f"name some with {spell_argument('models')}"
        )
    if len(set(map(specs.format_spec, chosen))) < len(chosen):
        raise InputError("two of the models have the same name")
    inputs.check_images(run, questions.items)
    outside = {
        name: CachedModel(one, asked.settings, find_replies(run.folder), ["fidelity"])
        for one in chosen
        if specs.is_spec(name := specs.format_spec(one))
    }
    names = list(map(specs.format_spec, chosen))
    own = (name for name in names if name not in outside and name not in stored)
    accelerators.leave_to_server(outside, next(own, None))
    panel = {
        name: _collect_answers(run, name, questions, stored, outside.get(name)) for name in names
    }
    for model in outside.values():
        model.finish()
    result = study_fidelity(run, questions, panel, asked.rule)
    folder = run.folder / "studies" / "fidelity"
    storage.claim(folder, "results.json", "scatter.svg")
    storage.write_text(plot := folder / "scatter.svg", draw_fidelity(result).svg)
    storage.write_manifest(folder / "results.json", **result)
    inputs.record_study(run, "fidelity")
    return result | {"plot": str(plot)}


def _collect_answers(
    run: FinishedRun,
    spec: str,
    questions: QuestionSet,
    stored: dict[str, results.StoredAnswers],
    outside: CachedModel | None,
) -> PanelModel:
    """Takes a stored result's answers, or asks one of the run's models or an outside one."""
    if found := stored.get(spec):
        if any(item.id not in found.predictions for item in questions.items):
            how = "its real questions"
            if found.max_images:
                how = spell_argument("max_images", found.max_images)
            raise InputError(f"the result {spec} lacks answers to some questions; give {how}")
        return PanelModel(found.model, found.predictions)
    if not outside:
        return PanelModel(spec, answering.ask_own(run, answering.open_own(run, spec), questions))
    return PanelModel(spec, ask_items(questions.items, ModelUnderTest(outside)))
