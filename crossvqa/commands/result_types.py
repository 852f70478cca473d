"""What the commands return. Each is a dict, whose keys a type checker knows.

`make reference` makes the manual's page of keys from it. Accuracies and drops are in points.
"""

from typing import Any, NotRequired, TypedDict


class Interval(TypedDict):
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float


class Parts(TypedDict):
    """A grid's drop on one foreign source.

    Attributes:
        image, language: They add up to `total`. A source with only images has no `language`, and
            one with only questions no `image`.
        interaction: What both shifts together cost beyond each alone. Each of the two holds half.
    """

    total: Interval | None
    image: Interval | None
    language: Interval | None
    interaction: Interval | None


class Shift(TypedDict):
    """A grid's drops.

    Attributes:
        image: The home's images against foreign ones, averaged over styles and foreign sources.
        language: The home's style against foreign ones, averaged over sources and foreign styles.
    """

    image: Interval | None
    language: Interval | None
    by_source: dict[str, Parts]


class RealParts(TypedDict):
    """They add up to the real drop. One that does not apply is None.

    Attributes:
        language: What changing the questions costs.
        both: What no evidence divides.
        answerability: What the different shares of unanswerable questions cost.
        unexplained: What the generated splits miss, where they are the evidence.
    """

    image: Interval | None
    language: Interval | None
    both: Interval | None
    answerability: Interval | None
    unexplained: Interval | None


class Division(TypedDict):
    """What one kind of evidence makes of the real drop.

    Attributes:
        held: The side that it kept fixed. None is the mean of both orders.
        obstacle: Why it does not divide the whole drop.
        overlap: How alike the images that it compared are, from 0 to 1.
    """

    image: Interval | None
    language: Interval | None
    held: str | None
    obstacle: str | None
    overlap: float | None


class Agreement(TypedDict):
    """The grid's image part against that of other `evidence`.

    The flaws alone may cost less than the grid's image part, and still agree.
    """

    evidence: str
    difference: Interval
    agree: bool


class Flaw(TypedDict):
    """A flaw's mean measure in both sources, and its cost on altered images."""

    home: float
    foreign: float
    differs: bool
    cost: Interval | None


class Bounds(TypedDict):
    """The ends of the 95% intervals if the failed questions went worst, and best."""

    low: float
    high: float


class Kind(TypedDict):
    """The questions with one kind of answer, and their share of the errors."""

    questions: int
    accuracy: Interval
    errors_percent: float


class Slice(TypedDict):
    """Questions on 10 or more images that share a kind of answer or their first two words.

    They do worse than the `rest` of their split, whether or not they cause a drop.

    Attributes:
        p_value: After Holm's correction for all the slices that were tried.
    """

    split: str
    by: str
    name: str
    p_value: float
    questions: int
    accuracy: Interval
    rest: Interval
    cost: Interval


class Slices(TypedDict):
    tried: int
    named: list[Slice]


class Failed(TypedDict):
    """A question that a model got wrong."""

    id: str
    question: str
    reply: str
    answer: str


class Cause(TypedDict):
    """A group of questions that costs some of a drop.

    Attributes:
        change: `new`, `commoner` or `harder`; or None for a column that the home lacks.
        percent, accuracy: The group's share of the source's questions, and the score on it.
        rest: The accuracy on the source's other questions.
        ids: Its questions. A flaw or a subject lists only those on the images that were compared.
    """

    source: str
    name: str
    cost: Interval
    change: str | None
    percent: float
    accuracy: Interval
    rest: Interval
    home_percent: float | None
    home_accuracy: Interval | None
    ids: list[str]
    is_generated: bool
    advice: str
    examples: list[Failed]


class Commoner(TypedDict):
    name: str
    percent: Interval
    home_percent: Interval


class Traffic(TypedDict):
    """Of a source that came without answers.

    Attributes:
        answered: How many of its questions a review has answered.
        commoner: The groups that have a larger share here than at home.
    """

    questions: int
    answered: int
    commoner: list[Commoner]


class Change(TypedDict):
    questions: int
    failed: int
    before: Interval
    now: Interval
    change: Interval
    regressed: bool


class WorseGroup(TypedDict):
    source: str
    name: str
    cost: Interval
    before: Interval
    now: Interval
    ids: list[str]
    examples: list[Failed]


class Baseline(TypedDict):
    """How a model compares with an earlier result.

    Attributes:
        regressed: Whether it is clearly worse on any source, by more than the `tolerance`.
        groups: Those of its questions that got worse.
    """

    name: str
    regressed: bool
    tolerance: float
    rule: str
    sources: dict[str, Change]
    groups: list[WorseGroup]
    not_compared: list[str]


class Accuracy(TypedDict):
    """Of a split, or of a source's own questions. The keys from `drop` on are a source's.

    Attributes:
        failed: The questions that could not be put to the model.
        overlong: The answers that stay longer than four words and than any reference.
        judged_right: The replies that only a judge found right.
        kinds: By `yes/no`, `number`, `color`, `unanswerable` and `open`.
        reviewed: How many of the random sample count.
        retained: The percentage that the filter model kept.
        consistency: Of the `twinned` open questions that it gets right, the percentage whose yes/no
            twins it gets right too.
        reviews_needed: An estimate for the `interval` that was asked for. Each needs its reviewers.
        drop: The real drop.
        excess: The real drop, less the generated one.
        costlier: `image` or `language`, if one clearly costs more.
        evidence: The key of `divisions` that gave the `parts`.
        advice: What no cause advises.
    """

    questions: int
    images: int
    failed: int
    overlong: int
    judged_right: int
    accuracy: Interval | None
    kinds: dict[str, Kind]
    image_source: NotRequired[str]
    style: NotRequired[str]
    reviewed: NotRequired[int]
    retained: NotRequired[float]
    twinned: NotRequired[int]
    consistency: NotRequired[Interval | None]
    reviews_needed: NotRequired[int | None]
    drop: NotRequired[Interval | None]
    excess: NotRequired[Interval | None]
    parts: NotRequired[RealParts | None]
    costlier: NotRequired[str | None]
    evidence: NotRequired[str | None]
    divisions: NotRequired[dict[str, Division]]
    agreement: NotRequired[Agreement | None]
    flaws: NotRequired[dict[str, Flaw]]
    advice: NotRequired[list[str]]
    traffic: NotRequired[Traffic | None]


class Check(TypedDict):
    """A grid's figures, worked out in another way."""

    accuracy: dict[str, Interval]
    shift: Shift


class Comparison(Check):
    """This model minus another, on the questions that both were asked, with no judge.

    Attributes:
        shift: Empty if the other's `home` differs, since each model's drops are from its own.
        real: By source, on people's questions.
    """

    home: str
    rule: str
    mean: Interval | None
    real: dict[str, Interval]


class Failure(TypedDict):
    """How many questions failed in one way, with the id of the first and its reason."""

    questions: int
    first: str
    reason: str


class Tokens(TypedDict):
    """What an endpoint counted for the model's answers, reused ones included."""

    prompt: int
    completion: int
    reasoning: int


class Judge(TypedDict):
    """What a judge did.

    Attributes:
        unsettled, right, failed: The distinct replies that it was asked about, found right, and
            gave no verdict on.
        clear, agreement: It also marks up to 50 clearly right and 50 clearly wrong replies, and
            agrees with the rule on this percentage of them.
    """

    model: str
    unsettled: int
    right: int
    failed: int
    clear: int
    agreement: float | None


class DryRun(TypedDict):
    """What a diagnosis would ask, less the stored replies.

    Attributes:
        altered_calls: Those of the `calls` that are about altered images.
        prompt_tokens: An estimate: four characters a token, and each image as GPT-4o counts it.
            Other models can differ severalfold.
        max_completion_tokens: `calls` times `max_tokens`, if that is given.
        max_twin_calls, max_judge_calls: The most that consistency and a judge could add.
    """

    model: str
    questions: int
    calls: int
    altered_calls: int
    prompt_tokens: int
    max_completion_tokens: int | None
    max_twin_calls: int
    max_judge_calls: int


class Diagnosis(TypedDict):
    """Which shift costs a model how much.

    Attributes:
        downloads: `NAME@COMMIT` of each model or dataset that the hub served.
        rule, rules: The scoring rule or `mixed`, and the number of questions under each.
        failures: By kind, as docs/models.md lists them.
        estimator: `real` with no grid; otherwise `generated`, or `prediction_powered` after a
            review.
        splits, shift, consistency: The figures on the grid.
        real: By source, the figures on its own questions.
        causes: The costliest first.
        left_out: By source, how many questions were not asked: `train_part`, `no_answer`,
            `no_image`, `missing_image`, `unreadable_image`, `trained_image`, `several_images` or
            `not_sampled`. A run of format 1 cannot tell some apart, and says `unprepared_image`.
        bounds: By source, for each of `total`, `image`, `language` and `real` that failed questions
            touch. They ignore any review.
        checks: `one_mix` reweights every split to the answer types in `mix`, without a type that
            some split has under five of. `answerable` leaves out "unanswerable", `unfiltered` the
            filter model, `without_judge` the judge and `uncorrected` the review. `reviewed_only` is
            the reviewed sample, and `question_only` that model.
        comparisons: By the name of each other result in the run.
        findings, warnings: The sentences that are printed.
    """

    name: str
    model: str
    downloads: list[str]
    rule: str
    rules: dict[str, int]
    failures: dict[str, Failure]
    tokens: Tokens | None
    judge: Judge | None
    estimator: str
    home: str
    filter_model: str | None
    splits: dict[str, Accuracy]
    shift: Shift
    consistency: Interval | None
    real: dict[str, Accuracy]
    causes: list[Cause]
    baseline: Baseline | None
    left_out: dict[str, dict[str, int]]
    bounds: dict[str, dict[str, Bounds]]
    slices: Slices
    mix: dict[str, float]
    checks: dict[str, Check]
    comparisons: dict[str, Comparison]
    findings: list[str]
    warnings: list[str]


class HeldOut(TypedDict):
    """The threshold, tried in five folds on questions that did not set it.

    Attributes:
        stated: The correctness that the fit promised.
    """

    questions: int
    stated: float | None
    correctness: Interval | None


class Calibration(TypedDict):
    """How a checker's threshold was set on people's questions.

    Attributes:
        wanted, reached: The aim, in percent right, and whether any threshold meets it.
        curve: By the percentage kept, the percentage right.
    """

    source: str
    questions: int
    wanted: float
    reached: bool
    threshold: float
    kept_percent: float
    held_out: HeldOut
    curve: dict[str, float]


class SplitCheck(TypedDict):
    """What a checker says of a split.

    Attributes:
        thin: Whether it has fewer pairs than `offered_images`.
        kept_percent: Of the pairs that were proposed.
        guessed_percent: Those that the checker also answers with a blank image.
        with_caption, failed_calls: The pairs that used a caption, and the calls with no reply.
    """

    calibration: Calibration | None
    offered_images: int
    thin: bool
    kept_percent: float
    guessed_percent: float | None
    with_caption: int
    failed_calls: int


class SplitSummary(TypedDict):
    """What a split's `split.json` says of it.

    Attributes:
        statistics: The paper's Table 4.
        rejected, removed_percent: By filter, its count, and its share of what reached it.
    """

    image_source: str
    style: str
    statistics: dict[str, float]
    rejected: dict[str, int]
    removed_percent: dict[str, float]
    filter_model: str | None
    check: SplitCheck | None


class Generated(TypedDict):
    splits: dict[str, SplitSummary]
    warnings: list[str]


class GeneratorModel(TypedDict):
    network: str
    step: int
    sources: list[str]


class RunSummary(Generated):
    """What a run made.

    Attributes:
        generator: By source, its loss on val questions with the right image and with another.
        results: By name, the diagnoses of the run's own classifiers.
    """

    recipe: str
    home: str
    data_dir: str
    styles: list[str]
    styles_with_images: list[str]
    top_question_shares: dict[str, float]
    writer: str | None
    python_objects: list[str]
    generator_model: GeneratorModel | None
    generator: dict[str, dict[str, float]]
    results: dict[str, Diagnosis]
    report: str


class DemoSummary(RunSummary):
    truth: dict[str, dict[str, float]]


class Pair(TypedDict):
    question: str
    answers: list[str]
    style: str
    prefix: str
    category: str
    control_answers: list[str]
    score: float


class Record(TypedDict):
    """A question, as `inspect --jsonl` prints it.

    Attributes:
        id: A generated one is a hash of the image, question and answers.
        prefix, category, control_answers: The controls. For a writer that has none, they describe
            the pair.
        score: The beam's, or the writer's own.
        checker_score, guessed, used_caption: A checker adds them.
        original_id: Of a person's question that a pair borrows.
        source_id: Of the open question that a twin was made from.
    """

    id: str
    image_id: str
    image_path: str | None
    question: str
    answers: list[str]
    split: str
    caption: NotRequired[str]
    query: NotRequired[str]
    box: NotRequired[tuple[float, ...]]
    choices: NotRequired[tuple[str, ...]]
    right_choice: NotRequired[int]
    rule: NotRequired[str]
    context: NotRequired[str]
    more_images: NotRequired[tuple[str, ...]]
    image_source: NotRequired[str]
    style: NotRequired[str]
    prefix: NotRequired[str]
    category: NotRequired[str]
    control_answers: NotRequired[list[str]]
    score: NotRequired[float]
    checker_score: NotRequired[float | None]
    guessed: NotRequired[bool | None]
    used_caption: NotRequired[bool]
    original_id: NotRequired[str | None]
    source_id: NotRequired[str]


class SourceCounts(TypedDict):
    questions: int
    images: int
    missing_images: int
    unreadable_images: int


class PartCounts(SourceCounts):
    answered: int
    captions: int
    queries: int
    unreadable: dict[str, str]


class Inspection(TypedDict):
    splits: dict[str, PartCounts]


class Score(TypedDict):
    """Accuracies from 0 to 100.

    Attributes:
        rule, rules: The scoring rule or `mixed`, and the number of questions under each.
    """

    rule: str
    rules: dict[str, int]
    questions: int
    accuracy: float
    per_answer_type: dict[str, float]
    per_question: dict[str, float]
    judge: Judge | None
    without_judge: float
    warnings: list[str]


class TextScores(TypedDict):
    """How close texts are to people's, and how varied. What cannot be had is None, never 0.

    Attributes:
        bleu_1, bleu_2, bleu_3, bleu_4, meteor, rouge_l, spice: From 0 to 1, as in pycocoevalcap.
        cider: CIDEr-D. Its document frequencies come from the scored set, so batches cannot be
            averaged, and one image has none.
        oracle_cider: The same, against each text's best reference alone.
        missing: Why CIDEr, METEOR or SPICE is None.
        question_strength, answer_strength: The distinct generated ones, as a percentage of the
            distinct references on those images.
        question_inventiveness, answer_inventiveness: The percentage of the distinct generated ones
            that the training text lacks. None without such a text.
        category_entropy: Of the top answers' categories, in bits.
        unigram_divergence, bigram_divergence: Jensen-Shannon divergence from the training text, or
            else from the references, in bits over lower-case words.
        unigram_floor, bigram_floor: What as many training texts, up to half, score against the
            others. A divergence means nothing without it.
    """

    texts: int
    with_references: int
    bleu_1: float | None
    bleu_2: float | None
    bleu_3: float | None
    bleu_4: float | None
    meteor: float | None
    rouge_l: float | None
    cider: float | None
    spice: float | None
    oracle_cider: float | None
    missing: dict[str, str]
    question_strength: float | None
    question_inventiveness: float | None
    distinct_questions: int
    answer_strength: float | None
    answer_inventiveness: float | None
    distinct_answers: int
    category_entropy: float | None
    unigram_divergence: float | None
    unigram_floor: float | None
    bigram_divergence: float | None
    bigram_floor: float | None


class Twins(TypedDict):
    records: list[Record]
    open_questions: int
    skipped: dict[str, int]
    splits: dict[str, str]


class Rates(TypedDict):
    """The paper's Table 5.

    Attributes:
        answer_correctness: Among the relevant questions.
    """

    reviewed: int
    validated: int
    question_relevance: Interval | None
    answer_correctness: Interval | None


class SplitRates(Rates):
    """Of one split.

    Attributes:
        seen, unseen: For questions that training had word for word, or not: the paper's Table 10.
    """

    categories: dict[str, Rates]
    seen: NotRequired[Rates]
    unseen: NotRequired[Rates]


class ReviewTables(TypedDict):
    """What reviewers found.

    Attributes:
        agreement: For `relevant` and `correct`, the `percent` of pairs of reviewers who agree, and
            Fleiss' `kappa`.
    """

    splits: dict[str, SplitRates]
    categories: dict[str, Rates]
    agreement: dict[str, dict[str, float | None]]


class Review(ReviewTables):
    """People's verdicts, with models' apart.

    Attributes:
        answered: By source, how many of its own questions have got an answer.
    """

    reviewers: int
    answered: dict[str, int]
    model_labelled: ReviewTables | None


class Trained(TypedDict):
    model_dir: str
    best_step: int


class ModelPlan(TypedDict, total=False):
    """A model has all of these. A plan has its first model's, if it has a model.

    A `flax:` or `vllm:` model is planned from its settings. Its batch is the tokens that a step
    reads, its store is its cache of keys and values, and it decodes a token for each of 64 replies
    in each copy. An example is an image with one short question.

    Attributes:
        parameters: With the largest vocabulary allowed, and without what LoRA freezes.
        bytes_per_chip: From shapes: weights, optimiser, gradients, batch, and what the backward
            pass keeps.
        flops_per_step, flops_per_decode: Matrix products alone; decoding as if to full length.
        store_bytes_per_chip, images_on_devices: The room for features on top of that, and the
            images that it holds.
        input_bytes_per_second_per_host: What a host must read if the features stream.
    """

    parameters: int
    bytes_per_chip: float
    flops_per_step: float
    flops_per_decode: float
    batch_size: int
    mesh: dict[str, int]
    images_on_devices: int
    store_bytes_per_chip: int
    examples_per_second: int
    input_bytes_per_second_per_host: int


class StagePlan(TypedDict):
    """None where there is no estimate, as for a `vllm:` model that `flax:` cannot run.

    Attributes:
        bound: What limits its speed.
    """

    work: str
    hours: float | None
    chip_hours: float | None
    bound: str | None


class Plan(ModelPlan):
    tpu_type: str
    chips: int
    hosts: int
    chip_memory: int
    models: dict[str, ModelPlan]
    stages: dict[str, StagePlan]
    hours: float | None
    chip_hours: float | None
    assumptions: list[str]


class Launch(TypedDict):
    plan: Plan | None
    commands: list[list[str]]
    next: dict[str, list[str]]


class CheckOutcome(TypedDict):
    """A check has passed if it has no `problem`."""

    seconds: float
    figures: dict[str, float]
    problem: str | None
    traceback: str | None


class SelfCheck(TypedDict):
    passed: bool
    file: str
    system: dict[str, Any]
    checks: dict[str, CheckOutcome]


# Each study has keys of its own beside `home` and `rows`, which the docstring of `study` lists.
Study = dict[str, Any]
