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


@pytest.mark.parametrize("options", [{}, {"limit_val_batches": 0}, {"limit_train_batches": 3}, {"elastic": True}])
def test_every_checkpoint_resumes_to_the_same_batches_and_weights(folder, caplog, options):
    lit.fit(folder, "whole", loader_of(folder), save=True, **options)
    steps, direct = options.get("limit_train_batches", 4), loader_of(folder)
    expected = [batch["__index__"].tolist() for _ in range(jobs.EPOCHS) for batch in list(direct)[:steps]]
    assert seen(folder, "whole") == expected
    places = {f"step={done}": done for done in range(1, 2 * steps + 1)} | {"epoch=0": steps, "epoch=1": 2 * steps}
    for name, done in places.items():
        lit.fit(folder, name, loader_of(folder), resume=f"whole/{name}.ckpt", **options)
        assert seen(folder, name) == expected[done:], name
        assert notes(folder, f"{name}-weights") == notes(folder, "whole-weights")
    assert "older len(loader)" not in caplog.text


@pytest.mark.parametrize("done", [1, 2, 3])
@pytest.mark.parametrize("elastic", [False, True])
def test_a_resume_on_other_ranks_runs_the_whole_rest_or_says_that_it_did_not(folder, caplog, done, elastic):
    lit.fit(folder, "whole", loader_of(folder), save=True, max_epochs=1)
    loader, direct = (loader_of(folder, rank=0, world_size=2) for _ in range(2))
    list(itertools.islice(first := loader_of(folder), done))
    direct.load_state_dict(first.state_dict())
    expected = [batch["__index__"].tolist() for _ in range(jobs.EPOCHS) for batch in direct]
    lit.fit(folder, "resumed", loader, resume=f"whole/step={done}.ckpt", elastic=elastic)
    # Lightning makes at least one step of an epoch that it resumes, and here only the first rest has more.
    cut = done == 1 and not elastic
    warned = "going by an older len(loader)" in caplog.text
    assert (seen(folder, "resumed") == expected, warned) == (not cut, cut)


@pytest.mark.parametrize("options", [{}, {"limit_train_batches": 5}])
def test_an_endless_stream_loses_no_batch_to_the_look_ahead(folder, options):
    options = {"max_steps": 12, "limit_val_batches": 0, **options}
    lit.fit(folder, "whole", loader_of(folder, sl.Dataset.repeat), save=True, **options)
    direct = loader_of(folder)
    expected = [batch["__index__"].tolist() for _ in range(3) for batch in direct]
    assert seen(folder, "whole") == expected
    for done in (1, 3, 4, 5, 9):
        lit.fit(folder, str(done), loader_of(folder, sl.Dataset.repeat), resume=f"whole/step={done}.ckpt", **options)
        assert seen(folder, str(done)) == expected[done:]
