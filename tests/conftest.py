import os
import shutil

import pytest

from support import GLIOMA, save, toy_pair, write_task


@pytest.fixture(scope="session", autouse=True)
def _no_settings_from_outside(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("SCANJUDGE_") and "_TEST_" not in name]:
            patch.delenv(name)
        patch.setenv("SCANJUDGE_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def weights_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    yield folder
    shutil.rmtree(folder)  # the CT-CLIP stand-in alone takes 1.8 GB


@pytest.fixture
def toy(tmp_path):
    """A glioma task with the toy reference as case c1. Returns the ground truth and an empty submission folder."""
    truth = write_task(tmp_path / "truth", "segmentation", {"id": "toy"}, **GLIOMA)
    save(truth / "c1.nii.gz", toy_pair()[0])
    (tmp_path / "input").mkdir()
    return truth, tmp_path / "input"
