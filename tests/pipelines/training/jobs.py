"""Training jobs for torchrun: `jobs.py NAME FOLDER`. Each rank leaves what it saw in the folder, as lines of JSON."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import shardline as sl

COUNT, EPOCHS, BATCH = 101, 3, 5
SAVED_AT, KILLED_AT = (1, 3), (1, 6)


def write(folder):
    rng = np.random.default_rng(0)
    with sl.Writer(folder / "data", "32KB") as out:
        for number in range(COUNT):
            out.write(str(number), {"npy": rng.random(4, np.float32), "cls": number % 3}, length=1 + number**2 % 41)


def noisy(sample, rng):
    return {**sample, "npy": sample["npy"] + rng.random(4, np.float32)}


def training_loader(folder, **options):
    return sl.open(folder / "data").shuffle(1).batch(BATCH).decode().map(noisy).prefetch(workers=1, **options)


def note(folder, name, **values):
    with (folder / f"{name}.{os.environ.get('RANK', 0)}.jsonl").open("a") as file:
        print(json.dumps(values), file=file)


def notes(folder, name):
    """Return each rank's notes."""
    return [list(map(json.loads, path.read_text().splitlines())) for path in sorted(folder.glob(f"{name}.*.jsonl"))]


def new_model():
    torch.manual_seed(0)
    model = torch.nn.Linear(4, 3)
    return model, torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def loss_of(model, batch):
    return torch.nn.functional.cross_entropy(model(batch["npy"]), batch["cls"])


def run(folder, name, loader, model, optimizer, after_step=lambda place: None, backward=torch.Tensor.backward):
    for epoch in range(loader.epoch, EPOCHS):
        for step, batch in enumerate(loader):
            optimizer.zero_grad()
            backward(loss_of(model, batch))
            optimizer.step()
            note(folder, name, epoch=epoch, length=len(loader), seen=batch["__index__"].tolist())
            after_step((epoch, step))
    note(folder, f"{name}-weights", weights=[value.tolist() for value in model.parameters()])


def ddp(folder, name, loader, resume=False, after_step=lambda place, state: None):
    model, optimizer = new_model()
    if resume:
        saved = torch.load(folder / "checkpoint.pt")
        for part, own in zip((model, optimizer, loader), saved, strict=True):
            part.load_state_dict(own)

    def hook(place):
        after_step(place, [part.state_dict() for part in (model, optimizer, loader)])

    run(folder, name, loader, DistributedDataParallel(model), optimizer, hook)


def killed(folder):
    """Train to the end, then again until the test kills the job."""
    loader = training_loader(folder)
    dist.init_process_group("gloo")
    ddp(folder, "unbroken", loader)

    def save_and_hang(place, state):
        if place == SAVED_AT:
            dcp.save({"loader": loader}, checkpoint_id=folder / "dcp")
            if dist.get_rank() == 0:
                torch.save(state, folder / "checkpoint.pt")
        if place == KILLED_AT:
            dist.barrier()
            note(folder, "waiting", pid=os.getpid())
            time.sleep(120)
            os.kill(os.getpid(), signal.SIGKILL)

    loader.set_epoch(0)
    ddp(folder, "killed", loader, after_step=save_and_hang)


def same_ranks(folder):
    dist.init_process_group("gloo")
    ddp(folder, "same", training_loader(folder), resume=True)
    accelerate(folder)
    from tests.pipelines.training import lit

    lit.fit(folder, "lit-ddp", devices=2, save=True)
    lit.fit(folder, "lit-ddp-resumed", devices=2, resume="lit-ddp/step=14.ckpt")


def other_ranks(folder):
    dist.init_process_group("gloo")
    ddp(folder, "other", training_loader(folder), resume=True)

    dcp.load({"loader": (loader := training_loader(folder))}, checkpoint_id=folder / "dcp")
    note(folder, "dcp", seen=[batch["__index__"].tolist() for batch in loader])

    for size in (1, 8):
        counts = torch.zeros(COUNT, dtype=torch.int64)
        for batch in sl.open(folder / "data").batch(size).decode().prefetch():
            index = batch["__index__"][batch.get("__valid__", slice(None))]
            counts.index_add_(0, index, torch.ones_like(index))
            dist.barrier()
        dist.all_reduce(counts)
        note(folder, "evaluation", counts=counts.tolist())

    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    loader = training_loader(folder, rank=mesh["dp"].get_local_rank(), world_size=mesh["dp"].size())
    for batch in loader:
        note(folder, "mesh", seen=batch["__index__"].tolist(), values=batch["npy"].tolist())

    wrapped = DataLoader(training_loader(folder), batch_size=None, num_workers=2, multiprocessing_context="fork")
    note(folder, "wrapped", length=len(wrapped), seen=[batch["__index__"].tolist() for batch in wrapped])

    from tests.pipelines.training import lit

    lit.fit(folder, "lit-other", devices=4, resume="lit-ddp/step=14.ckpt")


def accelerate(folder):
    from accelerate import Accelerator

    for name in ("accelerate", "accelerate-resumed"):
        accelerator = Accelerator(cpu=True)
        model, optimizer, loader = accelerator.prepare(*new_model(), training_loader(folder, device=accelerator.device))
        accelerator.register_for_checkpointing(loader)
        if name == "accelerate-resumed":
            accelerator.load_state(folder / "accelerate")

        def save(place, accelerator=accelerator, name=name):
            if place == SAVED_AT and name == "accelerate":
                accelerator.save_state(folder / "accelerate")

        run(folder, name, loader, model, optimizer, save, accelerator.backward)
    try:
        next(iter(accelerator.prepare(DataLoader(training_loader(folder), batch_size=None))))
    except sl.UsageError as error:
        note(folder, "accelerate-wrapped", error=str(error))


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
    dist.destroy_process_group()
