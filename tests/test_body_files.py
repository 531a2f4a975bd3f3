import io
import pickle
import sys
import tarfile
import types
import zipfile

import numpy as np
import pytest
import scipy.sparse

from smplifyx_cam import InputError, model_store
from smplifyx_cam.body.files import body_arrays, open_body, read_body
from smplifyx_cam.body.measures import height_m
from tools.stand_ins import stand_in


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SMPLIFYX_CAM_HOME", str(tmp_path / "home"))


def as_downloaded(body, columns):
    """The official arrays: more shape columns than we use, and an unsigned root parent."""
    arrays = body_arrays(body) | {"f": body.faces.astype(np.uint32)}
    arrays["kintree_table"] = arrays["kintree_table"].astype(np.uint32)
    shapedirs = np.full((*body.template.shape, columns), 7, np.float32)
    shapedirs[..., :10] = body.shapedirs[..., :10]
    if body.family == "smplx":
        shapedirs[..., (300 if columns > 300 else 10) :][..., :10] = body.shapedirs[..., 10:]
    return arrays | {"shapedirs": shapedirs}


def npz_bytes(arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def chumpy_pickle(arrays):
    """As Python 2 with chumpy and an old SciPy wrote it."""
    module = types.ModuleType("chumpy.ch")
    module.Ch = type("Ch", (), {"__module__": "chumpy.ch"})
    wrapped = module.Ch()
    wrapped.x, wrapped._dirty_vars = arrays["shapedirs"], set()
    content = arrays | {"shapedirs": wrapped, "J_regressor": scipy.sparse.csc_matrix(arrays["J_regressor"])}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "chumpy", types.ModuleType("chumpy"))
        patch.setitem(sys.modules, "chumpy.ch", module)
        data = pickle.dumps(content | {"bs_type": "lrotmin"}, protocol=2)
    return data.replace(b"scipy.sparse._csc", b"scipy.sparse.csc").replace(b"numpy._core", b"numpy.core")


@pytest.mark.parametrize(
    ("family", "columns", "name", "gender"),
    [
        ("smpl", 10, "basicModel_f_lbs_10_207_0_v1.0.0.pkl", "female"),
        ("smpl", 300, "basicmodel_neutral_lbs_10_207_0_v1.1.0.pkl", "neutral"),
        ("smplh", 10, "SMPLH_male.pkl", "male"),
        ("smplh", 16, "female/model.npz", "female"),
        ("smplx", 20, "SMPLX_MALE.npz", "male"),
        ("smplx", 400, "SMPLX_NEUTRAL.npz", "neutral"),
    ],
)
def test_every_official_layout_loads_to_the_same_body(tmp_path, family, columns, name, gender):
    body = stand_in(family)
    arrays = as_downloaded(body, columns)
    if family == "smplh":
        arrays = {key: value for key, value in arrays.items() if not key.startswith("hands")}
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    pickled_extra = {"joint2num": np.array({"Pelvis": 0}, object)}
    path.write_bytes(chumpy_pickle(arrays) if name.endswith(".pkl") else npz_bytes(arrays | pickled_extra))
    loaded = read_body(path)
    assert (loaded.name, loaded.gender, loaded.sha256) == (family, gender, body.sha256)
    np.testing.assert_array_equal(loaded.posedirs, body.posedirs)
    np.testing.assert_array_equal(loaded.relaxed_pose, body.relaxed_pose)


def test_archives_are_installed_by_content_and_the_best_body_is_used(tmp_path):
    assert model_store.load_body().name == "open"
    smplh = npz_bytes(body_arrays(stand_in("smplh")))
    with tarfile.open(tmp_path / "download.tar", "w") as archive:
        member = tarfile.TarInfo("../neutral/model.npz")
        member.size = len(smplh)
        archive.addfile(member, io.BytesIO(smplh))
    model_store.add(tmp_path / "download.tar")
    assert model_store.load_body().name == "smplh"

    with zipfile.ZipFile(tmp_path / "renamed.zip", "w") as archive:
        for name in ("SMPLX_FEMALE.npz", "SMPLX_NEUTRAL.npz"):
            archive.writestr(f"models/smplx/{name}", npz_bytes(body_arrays(stand_in("smplx"))))
        archive.writestr("__MACOSX/models/smplx/._SMPLX_MALE.npz", b"\0\5")
        archive.writestr("models/MANO_LEFT.pkl", pickle.dumps({"hands_mean": np.zeros(45)}))
    added, refused = model_store.add(tmp_path / "renamed.zip")
    assert ([model.name for model in added], refused) == (["smplx-female", "smplx-neutral"], [])
    assert (model_store.load_body().name, model_store.load_body().gender) == ("smplx", "neutral")
    assert model_store.load_body("smplx-female").gender == "female"
    assert model_store.load_body("open").sha256 == open_body().sha256
    with pytest.raises(InputError, match="models add"):
        model_store.load_body("smpl")


def test_a_pickle_that_carries_code_is_refused_and_does_not_run(tmp_path):
    marker, path = tmp_path / "ran", tmp_path / "SMPL_NEUTRAL.pkl"

    class Payload:
        def __reduce__(self):
            return open, (str(marker), "w")

    path.write_bytes(pickle.dumps({"v_template": Payload()}))
    for load in (read_body, model_store.add):
        with pytest.raises(InputError, match=r"SMPL_NEUTRAL\.pkl"):
            load(path)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: npz_bytes(a)[:100_000], "cut short"),
        (lambda a: chumpy_pickle(a)[:100_000], "cut short|truncated"),
        (lambda a: npz_bytes(a | {"posedirs": a["posedirs"][..., :93]}), "'posedirs' has shape"),
        (lambda a: npz_bytes(a | {"kintree_table": a["kintree_table"][:, :16]}), "16 joints"),
        (lambda a: npz_bytes(a | {"weights": a["weights"] * np.nan}), "finite"),
        (lambda a: npz_bytes({"K": np.eye(3)}), "not a SMPL-family"),
    ],
)
def test_a_wrong_file_is_refused_with_its_fault(tmp_path, change, message):
    arrays = body_arrays(stand_in("smpl"))
    (tmp_path / "model.npz").write_bytes(change(arrays | {"posedirs": arrays["posedirs"].astype(np.int8)}))
    with pytest.raises(InputError, match=message):
        read_body(tmp_path / "model.npz")


def test_the_open_body_has_adults_heights_and_never_changes():
    heights = height_m(open_body(), np.random.default_rng(0).normal(size=(5000, 10)))
    assert (heights.mean(), heights.std()) == pytest.approx((1.70, 0.095), abs=0.01)
    # Saved results name their body by this hash.
    assert open_body().sha256 == "a10774ed6ac5a4802900fd987b83c4da2e2602ff897e9697a7a4a756dc241b74"
