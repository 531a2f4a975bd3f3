import io
from dataclasses import replace

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.ndimage import distance_transform_edt

from smplifyx_cam import Camera, Fits, InputError
from smplifyx_cam.render.pictures import SUMMARY_SIDE, overlay, side_view, summary_picture
from smplifyx_cam.render.raster import rasterise
from smplifyx_cam.render.shading import person_colours
from smplifyx_cam.render.sheet import contact_sheet
from tests.drawn import BARREL, FISHEYE, LANDSCAPE, OFF_CENTRE, photo, two_views, unfitted

BLACK = np.zeros((320, 480, 3), np.uint8)


@pytest.fixture(scope="module")
def pair():
    return photo()


def coloured(rgb):
    return np.ptp(rgb, axis=-1) > 25


def test_depth_triangle_and_barycentrics_are_those_of_ray_casting():
    camera = Camera.from_angles(64, 48, 60, 10, 5)
    corners = np.random.default_rng(0).uniform((-3, -3, -6), (3, 2, -2), (30, 3, 3))
    raster = rasterise(corners.reshape(-1, 3), np.arange(90).reshape(30, 3), camera, two_sided=True)

    rays = camera.rays(np.stack(np.meshgrid(np.arange(64), np.arange(48)), -1).reshape(-1, 2)) @ camera.R
    mixtures = np.einsum("tij,pj->pti", np.linalg.inv(corners.mT), rays)
    depths = np.where((mixtures > 0).all(-1), 1 / mixtures.sum(-1), np.inf)
    assert_array_equal(raster.pixel, np.flatnonzero(np.isfinite(depths.min(1))))
    assert_array_equal(raster.triangle, depths.argmin(1)[raster.pixel])
    assert_allclose(raster.depth, depths.min(1)[raster.pixel], rtol=1e-4)
    hit = mixtures[raster.pixel, raster.triangle] * raster.depth[:, None]
    assert_allclose(raster.barycentrics, hit, atol=1e-3)


def test_triangles_whose_edges_run_through_pixel_centres_leave_no_cracks():
    camera = Camera.from_opencv(600, 400, [[512, 0, 0], [0, 512, 0], [0, 0, 1]], np.eye(3))
    x, y = np.meshgrid(np.arange(-8, 620, 4), np.arange(-8, 420, 4))
    first = np.arange(x.size).reshape(x.shape)[:-1, :-1].ravel()
    faces = np.concatenate(
        [first[:, None] + [0, x.shape[1], 1], first[:, None] + [1, x.shape[1], x.shape[1] + 1]]
    )
    vertices = np.stack([x, y, np.full_like(x, 512)], -1).reshape(-1, 3) / 256
    assert len(rasterise(vertices, faces, camera).pixel) == 600 * 400


@pytest.mark.parametrize("camera", [OFF_CENTRE, BARREL, FISHEYE], ids=["off-centre", "barrel", "fisheye"])
def test_the_overlay_lies_where_opencv_projects_the_mesh(camera):
    fits = photo(camera=camera, count=3, seed=1)
    in_camera, zero = camera.to_camera_frame(fits.vertices()).reshape(-1, 1, 3), np.zeros(3)
    project = cv2.fisheye.projectPoints if camera is FISHEYE else cv2.projectPoints
    pixels = project(in_camera, zero, zero, camera.K, camera.dist[: 4 if camera is FISHEYE else 8])[0]
    expected = np.zeros((320, 480), np.uint8)
    for triangle in (
        np.rint(16 * pixels.reshape(3, -1, 2)[:, fits.body().faces]).astype("i4").reshape(-1, 3, 2)
    ):
        cv2.fillConvexPoly(expected, triangle, 1, shift=4)
    drawn = overlay(fits, BLACK).any(-1)
    assert distance_transform_edt(expected == 0)[drawn].max() < 1.5
    assert distance_transform_edt(~drawn)[expected > 0].max() < 1.5


def test_a_barrel_lens_does_not_fold_in_someone_outside_the_picture(pair):
    camera = replace(LANDSCAPE.with_angles(0, 0), dist=np.array([-0.3, 0, 0, 0, 0, 0, 0, 0]))
    aside = pair[0].with_arrays(transl=[[9, 0, -5]], R=[camera.R], dist=[camera.dist])
    assert 0 < camera.project(aside.transl)[0, 0] < 480
    assert not overlay(aside, BLACK).any()


def test_the_nearer_person_hides_the_farther_in_either_order(pair):
    twins = pair[[0, 0]].with_arrays(person_id=[0, 1], transl=pair.transl[0] * np.array([[1], [1.5]]))
    alone = overlay(twins[0], BLACK)
    core = cv2.erode(alone.any(-1).astype(np.uint8), np.ones((5, 5))) > 0
    assert (overlay(twins[1], BLACK).any(-1) & core).sum() > 100
    for order in ([0, 1], [1, 0]):
        assert_allclose(overlay(twins[order], BLACK)[core], alone[core], atol=2)


def test_people_of_one_picture_differ_in_colour_whatever_their_ids():
    assert len(np.unique(person_colours(np.array([10, 20, 30, 2**60])), axis=0)) == 4


def test_rows_without_a_fit_are_skipped(pair):
    assert_array_equal(overlay(unfitted(pair, 1), BLACK), overlay(pair[0], BLACK))
    for nobody in (unfitted(pair[0], 0), pair[:0]):
        assert not overlay(nobody, BLACK).any()
        assert summary_picture(nobody, BLACK).shape == (320, 800, 3)
        assert not coloured(contact_sheet(nobody, lambda row: None)).any()


def test_a_large_photo_is_scaled_down_with_its_overlay(pair):
    picture = summary_picture(pair, np.zeros((4000, 6000, 3), np.uint8))
    assert picture.shape == (853, SUMMARY_SIDE + 853, 3)
    bodies = overlay(pair, BLACK).max(-1) > 100
    assert (cv2.resize(picture[:, :SUMMARY_SIDE], (480, 320)).max(-1)[bodies] > 50).mean() > 0.98


def test_the_wrong_picture_or_several_are_refused(pair):
    with pytest.raises(InputError, match="is 320x480, but its fits are for 480x320"):
        overlay(pair, BLACK.swapaxes(0, 1))
    for several in (pair.with_arrays(image=["a.png", "b.png"]), two_views()):
        with pytest.raises(InputError, match="not of one picture"):
            overlay(several, BLACK)


def test_the_side_view_shows_whether_a_body_stands_on_its_floor(pair):
    def feet_and_shadow(floor_y):
        rgb = side_view(pair[0].with_arrays(floor_y=floor_y), (300, 400))
        body = cv2.dilate(coloured(rgb).astype(np.uint8), np.ones((3, 3))) > 0
        shadow = ~body & (rgb.max(-1) < 175)
        assert shadow.sum() > 200
        return distance_transform_edt(~body)[shadow].min()

    assert feet_and_shadow(pair.floor_y[:1]) < 2
    assert feet_and_shadow([np.nan]) < 2
    assert feet_and_shadow(pair.floor_y[:1] - 0.6) > 20


def test_the_contact_sheet_shows_the_best_the_median_and_the_worst(pair):
    quality = np.random.default_rng(0).permutation(30) / 30
    asked = []
    sheet = contact_sheet(pair[[0] * 30].with_arrays(quality=quality), asked.append, per_row=2)
    assert_allclose(quality[asked] * 30, [29, 28, 15, 14, 1, 0])
    assert all(coloured(band).mean() > 0.01 for band in np.array_split(sheet, 3))


def test_a_result_gives_a_scene_and_an_overlay_and_shows_itself(tmp_path):
    fits = photo(folder=tmp_path)
    scene = fits.scene()
    assert_allclose(scene.geometry["person_1"].vertices, fits.vertices()[1])
    assert_allclose(scene.geometry["floor"].vertices[:, 1], fits.floor_y[0])
    assert_allclose(scene.camera_transform[:3, 2], -LANDSCAPE.R[2])
    assert_array_equal(fits.overlay(), overlay(fits, np.array(Image.open(tmp_path / "a.png"))))

    (tmp_path / "a.png").unlink()
    with pytest.raises(InputError, match="cannot be read"):
        fits.overlay()
    for shown in (fits, Fits.concatenate([fits, photo(name="b.png")]), two_views()):
        assert coloured(np.array(Image.open(io.BytesIO(shown._repr_jpeg_())))).mean() > 0.01
