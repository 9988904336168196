"""`shardline pack voxels`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from shardline.cli.packing import Classes, Out, kind

if TYPE_CHECKING:
    from shardline.writers.packing import Packed


@kind("shardline pack voxels ModelNet10 data/train --split train --resolution 64")
def voxels(
    source: Annotated[str, typer.Argument(help="A folder of .oc, .cdhw, .npy, .off or .binvox files.")],
    out: Out,
    store: Annotated[
        str | None, typer.Option(help="octree or dense.", show_default="octree for .oc and .off, else dense")
    ] = None,
    rule: Annotated[str, typer.Option(help="What splits a new octree's cells: occupancy or variation.")] = "occupancy",
    resolution: Annotated[int, typer.Option(help="Meshes: the side of the volume.")] = 64,
    pad: Annotated[int, typer.Option(help="Meshes: the voxels left free at each end.")] = 2,
    angle: Annotated[
        list[float] | None, typer.Option(help="Meshes: pack a copy turned about z by these degrees.", show_default="0")
    ] = None,
    channels_last: Annotated[bool, typer.Option("--channels-last", help="Arrays are (D, H, W, C).")] = False,
    labels: Annotated[str | None, typer.Option(help="A list of each file's path and its class or numbers.")] = None,
    classes: Classes = None,
    split: Annotated[str | None, typer.Option(help="Pack only train, val or test.", show_default="all")] = None,
    shuffle: Annotated[bool, typer.Option(help="Store in random order.")] = True,
    seed: Annotated[int, typer.Option(help="The seed of that order.")] = 0,
    **options: Any,
) -> "Packed":
    """Pack volumes and meshes, as octrees or as dense arrays."""
    from shardline.writers.voxels import pack_voxels

    options.update(store=store, rule=rule, resolution=resolution, pad=pad, angles=angle or (0,))
    options.update(channels_last=channels_last, labels=labels, classes=classes, split=split, shuffle=shuffle, seed=seed)
    return pack_voxels(source, out, **options)
