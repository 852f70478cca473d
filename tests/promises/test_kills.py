"""Whatever stops a job, the same command ends as if nothing had."""

import random
import resource
import shutil
import signal
import time

# A stage shows itself by a new file of this kind. The kill comes up to so many seconds later.
SIGNS = {
    "featurizing": ("data/*/features/*/shard-*.npy", 0.05),
    "training": ("models/*/train/events.*", 0.3),
    "saving": ("models/*/checkpoint_*tmp*/*", 0.03),
    "generating": ("splits/_chunks/*/*.json", 0.02),
    "writing": ("splits/*/.*.incomplete/*", 0.02),
}
FEW = ["featurizing", "saving", "training", "writing"]
TWENTY = ["featurizing"] * 5 + ["saving", "training"] * 5 + ["generating", "writing"] * 2
TWENTY += ["writing"]


def stamps(run, pattern):
    found = set()
    try:
        found.update((file, file.stat().st_mtime_ns) for file in run.glob(pattern))
    except FileNotFoundError:  # It was renamed as we looked.
        return set()
    return found


def test_sigkills_change_no_bit(start, demo, full_size, assert_same_as_undisturbed, tmp_path):
    rng = random.Random(0)
    for stage in TWENTY if full_size else FEW:
        pattern, longest = SIGNS[stage]
        job, earlier = start(*demo, "--out", tmp_path), stamps(tmp_path, pattern)
        while not stamps(tmp_path, pattern) - earlier:
            assert job.poll() is None, f"it ended before {stage}: {job.output[-3000:]}"
            time.sleep(0.005)
        # The whole demo trains for long enough to be killed anywhere in a later model too.
        time.sleep(rng.uniform(0, 15 if full_size and stage == "training" else longest))
        job.kill()
        print(stage, "after:", job.finish(-signal.SIGKILL).splitlines()[-1])
    start(*demo, "--out", tmp_path).finish()
    assert_same_as_undisturbed(tmp_path)


def test_a_failed_save_says_so_and_loses_no_checkpoint(
    start, demo, undisturbed, assert_same_as_undisturbed, tmp_path
):
    run = shutil.copytree(undisturbed, tmp_path / "run")
    folder = run / "models" / "generator"
    *earlier, last = sorted(folder.glob("checkpoint_*"), key=lambda path: int(path.name[11:]))
    shutil.rmtree(last)
    job = start(*demo, "--out", run)
    while "Resuming" not in job.output and job.poll() is None:
        time.sleep(0.01)
    resource.prlimit(job.pid, resource.RLIMIT_FSIZE, (50_000, 50_000))
    assert f"error: {folder}: cannot save a checkpoint" in job.finish(2)
    assert all(checkpoint.is_dir() for checkpoint in earlier)
    start(*demo, "--out", run).finish()
    assert_same_as_undisturbed(run)
