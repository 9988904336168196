"""Lightning stops at `len` without ending the loop, counts epochs itself, and looks ahead where there is no `len`."""

import itertools

import pytest

import shardline as sl
from tests.pipelines.training import jobs, lit
from tests.pipelines.training.jobs import notes

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def folder(tmp_path):
    jobs.write(tmp_path)
    return tmp_path


def loader_of(folder, verb=lambda data: data, **ranks):
    return verb(sl.open(folder / "data").shuffle(1)).batch(32).decode().prefetch(workers=1, **ranks)


def seen(folder, name):
    return [step["seen"] for rank in notes(folder, name) for step in rank]


def epochs_of(loader, count=jobs.EPOCHS):
    return [[batch["__index__"].tolist() for batch in loader] for _ in range(count)]


def flat(epochs):
    return [batch for epoch in epochs for batch in epoch]


def uneven(folder):
    mixed = sl.mix([sl.open(folder / "data")], size=10).shuffle(9)
    return mixed.bucket("length", budget=400).decode().prefetch(workers=0)


NO_VALIDATION = {"limit_val_batches": 0}


@pytest.mark.parametrize(
    "options",
    [
        {},
        NO_VALIDATION,
        {"limit_train_batches": 3},
        {"reload_dataloaders_every_n_epochs": 1},
        {"max_steps": 12},
        {"max_steps": 12, **NO_VALIDATION},
        {"model": lit.Scheduled},
    ],
    ids=str,
)
def test_every_checkpoint_resumes_to_the_same_batches_and_weights(folder, options):
    lit.fit(folder, "whole", loader_of(folder), save=True, **options)
    steps = options.get("limit_train_batches", 4)
    expected = flat(epoch[:steps] for epoch in epochs_of(loader_of(folder)))
    assert seen(folder, "whole") == expected
    places = {f"step={done}": done for done in range(1, steps + 2)} | {"epoch=0": steps, "epoch=1": 2 * steps}
    for name, done in places.items():
        lit.fit(folder, name, loader_of(folder), resume=f"whole/{name}.ckpt", **options)
        assert seen(folder, name) == expected[done:], name
        assert notes(folder, f"{name}-weights") == notes(folder, "whole-weights"), name


@pytest.mark.parametrize("options", [{}, NO_VALIDATION], ids=str)
@pytest.mark.parametrize(("before", "after"), [(1, 2), (2, 1)])
def test_a_resume_on_other_ranks_runs_the_whole_rest(folder, before, after, options):
    first = loader_of(folder, rank=0, world_size=before)
    lit.fit(folder, "whole", loader_of(folder, rank=0, world_size=before), save=True, max_epochs=1, **options)
    places = {f"step={done}": first.state_dict() for done, _ in enumerate(first, 1)}
    for name, state in {**places, "epoch=0": first.state_dict()}.items():
        loader, direct = (loader_of(folder, rank=0, world_size=after) for _ in range(2))
        direct.load_state_dict(state)
        lit.fit(folder, name, loader, resume=f"whole/{name}.ckpt", **options)
        assert seen(folder, name) == flat(epochs_of(direct, jobs.EPOCHS - direct.epoch)), name


def test_epochs_of_changing_length_are_whole_and_each_is_validated(folder):
    epochs = epochs_of(uneven(folder))
    lengths = list(map(len, epochs))
    assert lengths[1] > lengths[0] > lengths[2]
    lit.fit(folder, "whole", uneven(folder), save=True)
    assert seen(folder, "whole") == flat(epochs)
    assert [step["length"] for step in notes(folder, "whole")[0]] == [n for n in lengths for _ in range(n)]
    ends = list(itertools.accumulate(lengths))
    assert {step["step"] for step in notes(folder, "whole-validation")[0]} == set(ends)
    for done in (ends[0], ends[0] + lengths[0], ends[1]):
        lit.fit(folder, str(done), uneven(folder), resume=f"whole/step={done}.ckpt")
        assert seen(folder, str(done)) == flat(epochs)[done:]


def test_a_validation_loader_of_changing_length_is_read_whole(folder, monkeypatch):
    monkeypatch.setattr(lit.Model, "val_dataloader", lambda model: uneven(folder))
    lit.fit(folder, "whole", loader_of(folder))
    assert seen(folder, "whole-validation") == flat(epochs_of(uneven(folder)))


def test_two_loaders_of_one_run_both_go_on_after_an_epochs_last_batch(folder):
    class Second(lit.Model):
        def training_step(self, batch):
            return super().training_step(batch[1])

    lit.fit(folder, "whole", [loader_of(folder), loader_of(folder)], save=True, max_epochs=1, model=Second)
    lit.fit(folder, "resumed", [loader_of(folder), loader_of(folder)], resume="whole/step=4.ckpt", model=Second)
    assert seen(folder, "resumed") == flat(epochs_of(loader_of(folder))[1:])


def test_a_run_that_max_steps_stopped_goes_on_where_it_was(folder):
    options = {"save": True, "max_epochs": -1, **NO_VALIDATION}
    lit.fit(folder, "a", loader_of(folder), max_steps=3, **options)
    lit.fit(folder, "b", loader_of(folder), max_steps=8, resume="a/epoch=0.ckpt", **options)
    lit.fit(folder, "c", loader_of(folder), max_steps=12, resume="b/epoch=1.ckpt", **options)
    assert flat(seen(folder, name) for name in "abc") == flat(epochs_of(loader_of(folder)))


def test_an_endless_stream_goes_on_after_the_end_of_a_limited_epoch(folder):
    options = {"limit_train_batches": 3, **NO_VALIDATION}
    lit.fit(folder, "whole", loader_of(folder, sl.Dataset.repeat), save=True, **options)
    lit.fit(folder, "resumed", loader_of(folder, sl.Dataset.repeat), resume="whole/epoch=0.ckpt", **options)
    assert seen(folder, "resumed") == flat(epochs_of(loader_of(folder)))[3:9]


@pytest.mark.parametrize("options", [{}, {"limit_train_batches": 5}, {"model": lit.Scheduled}], ids=str)
def test_an_endless_stream_loses_no_batch_to_the_look_ahead(folder, options):
    options = {"max_steps": 12, "limit_val_batches": 0, **options}
    lit.fit(folder, "whole", loader_of(folder, sl.Dataset.repeat), save=True, **options)
    direct = loader_of(folder)
    expected = [batch["__index__"].tolist() for _ in range(3) for batch in direct]
    assert seen(folder, "whole") == expected
    for done in (1, 3, 4, 5, 9):
        lit.fit(folder, str(done), loader_of(folder, sl.Dataset.repeat), resume=f"whole/step={done}.ckpt", **options)
        assert seen(folder, str(done)) == expected[done:]


def test_uncounted_shards_lose_no_batch_to_the_look_ahead(folder):
    def uncounted():
        pipes = [f"pipe:cat {path}" for path in sorted(folder.glob("data/*.tar"))]
        return sl.open(pipes, cache=folder / "cache").shuffle(1).batch(32).decode().prefetch(workers=1)

    with pytest.raises(TypeError):
        len(uncounted())
    lit.fit(folder, "whole", uncounted(), save=True, **NO_VALIDATION)
    assert seen(folder, "whole") == (expected := flat(epochs_of(uncounted())))
    for name, done in {"step=1": 1, "step=3": 3, "step=4": 4, "step=6": 6, "epoch=0": 4}.items():
        lit.fit(folder, name, uncounted(), resume=f"whole/{name}.ckpt", **NO_VALIDATION)
        assert seen(folder, name) == expected[done:], name
