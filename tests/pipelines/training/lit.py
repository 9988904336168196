"""A Lightning run that notes what it sees."""

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import shardline as sl
from tests.pipelines.training import jobs


class Model(lightning.LightningModule):
    def __init__(self, folder, name, loader):
        super().__init__()
        self.folder, self.name, self.loader = folder, name, loader
        self.model, _ = jobs.new_model()

    def training_step(self, batch):
        seen, length = batch["__index__"].tolist(), self.trainer.num_training_batches
        jobs.note(self.folder, self.name, epoch=self.current_epoch, length=length, seen=seen)
        return jobs.loss_of(self.model, batch)

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            jobs.note(self.folder, f"{self.name}-validation", step=self.global_step, seen=batch["__index__"].tolist())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)

    def train_dataloader(self):
        return self.loader

    def val_dataloader(self):
        return sl.open(self.folder / "data").batch(16).decode().prefetch(workers=1)


class Scheduled(Model):
    """Asking for the number of steps makes Lightning set its data up before it has read the checkpoint."""

    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches
        optimizer = super().configure_optimizers()
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]


def fit(folder, name, loader=None, devices=1, save=False, resume=None, model=Model, **options):
    every_step = ModelCheckpoint(folder / name, "{step}", every_n_train_steps=1, save_top_k=-1)
    every_epoch = ModelCheckpoint(folder / name, "{epoch}", save_top_k=-1)
    trainer = lightning.Trainer(
        **{"max_epochs": jobs.EPOCHS, **options},
        accelerator="cpu",
        devices=devices,
        strategy="ddp" if devices > 1 else "auto",
        default_root_dir=folder,
        callbacks=[every_step, every_epoch] if save else [],
        enable_checkpointing=save,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    model = model(folder, name, jobs.training_loader(folder) if loader is None else loader)
    trainer.fit(model, ckpt_path=resume and folder / resume)
    jobs.note(folder, f"{name}-weights", weights=[value.tolist() for value in model.parameters()])
