"""Small sets of phantoms as files, and settings under which their scores are quick."""

from scripts.phantoms import random_chest
from support import CHEST_AFFINE, SMALL_CT, save, write_task

SMALL = {"fvd": SMALL_CT["fvd"], "prdc": {"neighbours": 2}}


def phantoms(first_seed, number):
    return [random_chest(seed) for seed in range(first_seed, first_seed + number)]


def write_set(folder, volumes, name="v{:02}.mha"):
    for n, volume in enumerate(volumes):
        save(folder / name.format(n), volume, CHEST_AFFINE)
    return folder


def write_unpaired_task(folder, references, **spec):
    write_set(folder, references, "real{:02}.mha")
    return write_task(folder, "ct_generation", {"id": "chest"}, **{"paired": False} | SMALL | spec)


def notices_with(result, words):
    return [notice for notice in result.notices if words in notice]
