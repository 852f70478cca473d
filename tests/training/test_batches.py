import numpy as np

from crossvqa.training.batches import BLOCK_ROWS, Alternation, Mixer, TaskData


def task(start, count, rate=1.0, with_images=None):
    rows = np.where(np.arange(count) < (count if with_images is None else with_images), 0, -1)
    return TaskData("task", {"row": rows, "n": np.arange(start, start + count)}, rate)


def drawn(mixer, steps):
    return np.concatenate([mixer.draw_batch(step)["n"] for step in steps])


def test_a_batch_depends_only_on_the_seed_and_the_step():
    tasks = [task(0, 50), task(50, 9, 0.3)]
    used = Mixer(tasks, 8, 0, 0.0)
    history = drawn(used, range(40))
    assert Mixer(tasks, 8, 0, 0.0).draw_batch(39)["n"].tolist() == history[-8:].tolist()
    assert drawn(Mixer(tasks, 8, 1, 0.0), range(40)).tolist() != history.tolist()


def test_each_epoch_has_every_example_once_in_a_new_order():
    first, second = drawn(Mixer([task(0, 20)], 8, 0, 0.0), range(5)).reshape(2, 20)
    assert sorted(first) == sorted(second) == list(range(20))
    assert first.tolist() != second.tolist()


def test_tasks_keep_their_rates_in_full_batches():
    mixer = Mixer([task(0, 10, 0.7), task(10, 10, 0.2), task(20, 10, 0.1), task(30, 0)], 7, 0, 0.0)
    assert {len(mixer.draw_batch(step)["n"]) for step in range(100)} == {7}
    np.testing.assert_allclose(np.bincount(drawn(mixer, range(100)) // 10), [490, 140, 70], atol=1)


def test_scarce_images_get_their_share():
    assert np.mean(drawn(Mixer([task(0, 100, with_images=5)], 8, 0, 0.25), range(50)) < 5) == 0.25


def stored(count, questions=1):
    rows = np.repeat(np.arange(count), questions)
    return TaskData("task", {"row": rows, "n": np.arange(len(rows))})


def test_a_windowed_epoch_has_every_example_once_and_depends_only_on_the_step():
    tasks = [stored(16 * BLOCK_ROWS, questions=2)]
    first, second = drawn(Mixer(tasks, 64, 0, 0.0, windowed=True), range(128)).reshape(2, -1)
    assert sorted(first) == sorted(second) == list(range(len(tasks[0])))
    assert (first != second).mean() > 0.9
    assert Mixer(tasks, 64, 0, 0.0, True).draw_batch(127)["n"].tolist() == second[-64:].tolist()


def test_windowed_tasks_keep_their_rates_even_with_fewer_examples_than_lanes():
    mixer = Mixer([task(0, 997, 0.8), task(1000, 3, 0.2)], 32, 0, 0.0, windowed=True)
    examples = drawn(mixer, range(100))
    assert np.mean(examples >= 1000) == 0.2
    assert len(set(examples)) == 1000


def test_an_auxiliary_task_gets_whole_batches_at_its_ratio():
    main, auxiliary = (
        Mixer([TaskData(name, {"row": np.arange(12), name: np.arange(12)})], 4, 0, 0.25)
        for name in ("main", "other")
    )
    batches = [Alternation(main, auxiliary, 0.25).draw_batch(step) for step in range(12)]
    assert [step for step, batch in enumerate(batches) if "other" in batch] == [3, 7, 11]
    for name, epochs in (("main", 3), ("other", 1)):
        drawn = np.concatenate([batch[name] for batch in batches if name in batch])
        assert np.bincount(drawn).tolist() == [epochs] * 12
