"""What the page shows, as plain data. Its scripts do the drawing."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.fits import Fits
from smplifyx_cam.layouts import BONES, point_names
from smplifyx_cam.render.floor import floor_height
from smplifyx_cam.render.shading import person_colours
from smplifyx_cam.report.coarse import page_meshes
from smplifyx_cam.report.photos import photo_urls
from smplifyx_cam.report.results import fits_id, rejected_rows, row_keys, saved_rejections

MAX_SHOWN = 500
_UNFITTED_SHARE, _WORST_SHARE = 0.1, 0.6
_FAILURES_SHOWN, _BINS = 200, 20
_RECORD_PARTS = {"used": "Used", "counts": "Counts", "timings_s": "Seconds", "settings": "Settings"}


def page_contents(
    fits: Fits, record: Mapping[str, Any], folder: Path, max_shown: int, link_large: bool
) -> tuple[dict[str, Any], dict[str, str]]:
    """The page's data, and by name the large items, which it decodes only when it draws them."""
    rows, sampling = sample_rows(fits, max(1, max_shown // int(np.prod(fits.K.shape[1:-2]))))
    shown, notes, blobs = fits[rows], [_text(note) for note in record.get("notes") or ()], {}
    people = _people(shown, rows)
    try:
        vertices, faces = page_meshes(shown[shown.ok])
    except InputError as error:
        notes.append(f"The bodies are not drawn. {error}")
    else:
        blobs["faces"] = _base64(faces)
        for slot, mesh in zip(np.flatnonzero(shown.ok).tolist(), vertices, strict=True):
            low, step = mesh.min(0), np.ptp(mesh, axis=0).max() / 65535
            blobs[f"mesh{slot}"] = _base64(np.rint((mesh - low) / step))
            people[slot]["mesh"] = {"blob": f"mesh{slot}", "low": low.tolist(), "step": float(step)}
            people[slot]["floor"] = floor_height(shown.floor_y[[slot]], mesh)

    views = [view for person in people for view in person["views"]]
    sides = {(view["image"], view["frame"]): max(view["size"]) for view in views}
    urls = dict(photo_urls(str(fits.input_root), sides, folder, link_large))
    blob_of = {key: f"photo{number}" for number, key in enumerate(urls)}
    blobs |= {blob_of[key]: url for key, url in urls.items()}
    for view in views:
        view["photo"] = blob_of.get((view["image"], view["frame"]))
    if linked := sum(not url.startswith("data:") for url in urls.values()):
        notes.append(
            f"{linked} large photos are linked, not included. `smplifyx-cam report` includes them all."
        )
    if len(urls) < len(sides):
        notes.append(f"{len(sides) - len(urls)} of the {len(sides)} pictures shown are not at hand.")

    rejected = []
    try:
        if saved := saved_rejections(folder):
            rejected = row_keys(fits[rejected_rows(fits, saved)])
    except InputError as error:
        notes.append(str(error))
    names, failures = point_names(str(fits.layout)), record.get("failures") or []
    return {
        "title": folder.resolve().name,
        "fitsId": fits_id(fits),
        "headline": f"{fits.ok.sum():,} of {len(fits):,} people fitted with the {fits.body_model} body",
        "run": " ".join(_text(record[key]) for key in ("version", "command") if key in record),
        "tables": {
            heading: [[key, _text(value)] for key, value in record[part].items() if value is not None]
            for part, heading in _RECORD_PARTS.items()
            if isinstance(record.get(part), dict) and record[part]
        },
        "notes": notes,
        "failureCount": len(failures),
        "failures": [[_text(f.get("input")), _text(f.get("reason"))] for f in failures[:_FAILURES_SHOWN]],
        "histograms": _histograms(fits),
        "sampling": sampling,
        "sides": [name.split("_")[0] for name in names],
        "bones": [[names.index(a), names.index(b)] for a, b in BONES],
        "people": people,
        "rejected": [[image, frame, str(person)] for image, frame, person in rejected],
    }, blobs


def sample_rows(fits: Fits, limit: int) -> tuple[NDArray, str]:
    """The rows to show, worst first, and a sentence on how they were chosen if they are not all."""
    fitted, unfitted = np.flatnonzero(fits.ok), np.flatnonzero(~fits.ok)
    ranked = fitted[np.argsort(fits.quality[fitted], kind="stable")]
    if len(fits) <= limit:
        return np.concatenate([ranked, unfitted]), ""
    unfitted = _spread(unfitted, max(int(_UNFITTED_SHARE * limit), limit - len(ranked)))
    worst = ranked[: int(np.ceil(_WORST_SHARE * limit))][: limit - len(unfitted)]
    others = _spread(ranked[len(worst) :], limit - len(unfitted) - len(worst))
    return np.concatenate([worst, others, unfitted]), (
        f"This is a sample of {limit:,} of the {len(fits):,} people: the {len(worst):,} worst fits,"
        f" {len(others):,} spread evenly over the rest by quality, and {len(unfitted):,} without a fit."
        " The charts cover every fit."
    )


def _spread(rows: NDArray, count: int) -> NDArray:
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).round().astype(int)]


def _people(shown: Fits, rows: NDArray) -> list[dict[str, Any]]:
    views, per_row = shown.per_view(), int(np.prod(shown.K.shape[1:-2]))
    camera = views.camera
    columns = {
        "image": views.image.tolist(),
        "frame": views.frame.tolist(),
        "source": views.camera_source.tolist(),
        "size": camera.image_size.tolist(),
        "fisheye": (camera.dist_model == "fisheye").tolist(),
        "box": _numbers(views.bbox, 1),
        "keypoints": _numbers(
            np.where(np.isfinite(views.keypoints2d).all(-1)[..., None], views.keypoints2d, 0), 2
        ),
        "angles": _numbers(np.stack([camera.vfov_deg, camera.pitch_deg, camera.roll_deg], -1), 1),
        **{key: _numbers(views[key], 7) for key in ("K", "R", "t", "dist")},
    }
    flat = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    return [
        {
            "row": row,
            "id": str(shown.person_id[slot]),  # JavaScript's numbers lose the end of a 64-bit one
            "status": str(shown.status[slot]),
            "quality": _numbers(shown.quality[slot], 4),
            "floorSeen": bool(np.isfinite(shown.floor_y[slot])),
            "colour": person_colours(shown.person_id[[slot]])[0].tolist(),
            "views": flat[slot * per_row : (slot + 1) * per_row],
        }
        for slot, row in enumerate(rows.tolist())
    ]


def _histograms(fits: Fits) -> list[dict[str, Any]]:
    camera, charts = fits.camera[fits.ok], []
    for title, unit, values in (
        ("Quality", "", fits.quality[fits.ok]),
        ("Vertical field of view", "°", camera.vfov_deg),
        ("Pitch, down is positive", "°", camera.pitch_deg),
        ("Roll", "°", camera.roll_deg),
    ):
        if len(values := values[np.isfinite(values)]):
            span = (
                (5 * np.floor(values.min() / 5 - 0.01), 5 * np.ceil(values.max() / 5 + 0.01))
                if unit
                else (0, 1)
            )
            counts = np.histogram(values, _BINS, span)[0].tolist()
            median = _numbers(np.median(values), 1 if unit else 2)
            charts.append({"title": title, "unit": unit, "span": span, "counts": counts, "median": median})
    return charts


def _numbers(values: Any, decimals: int) -> Any:
    return np.nan_to_num(np.asarray(values, float), posinf=0, neginf=0).round(decimals).tolist()


def _base64(values: NDArray) -> str:
    return base64.b64encode(values.astype("<u2").tobytes()).decode()


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_text(item)}" for key, item in value.items() if item is not None)
    return " ".join(map(_text, value)) if isinstance(value, list) else str(value)
